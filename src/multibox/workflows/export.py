"""A model as one ONNX file."""

from pathlib import Path

from multibox.exchange.onnx_export import to_onnx
from multibox.files import StrPath, refuse_existing, write_atomically
from multibox.notices import log
from multibox.workflows.networks import load_network


def export(model: StrPath, out: StrPath, *, overwrite: bool = False) -> Path:
    """Write a model's graph, with its spec in the metadata, to the file `out`."""
    path = Path(out).expanduser()
    refuse_existing([path], overwrite)
    write_atomically(path, to_onnx(load_network(model)).SerializeToString())
    log.info("Wrote %s", path)
    return path
