"""Downloading a published checkpoint and converting it."""

import tempfile
from pathlib import Path

import torch

from multibox.errors import ModelError
from multibox.exchange.foreign_checkpoints import convert, read_state
from multibox.exchange.onnx_export import save_model
from multibox.notices import log


def install(address: str, folder: Path) -> None:
    log.info("Downloading %s, once, into %s.", address, folder)
    hash_prefix = Path(address).stem.rpartition("-")[2]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "checkpoint.pth")
        try:
            torch.hub.download_url_to_file(address, str(file), hash_prefix, progress=False)
        except (OSError, RuntimeError) as error:
            raise ModelError(
                f"{address} could not be downloaded intact ({error}). Check the connection, or fetch the file "
                "another way and use `multibox import`."
            ) from error
        save_model(convert(read_state(file), file), folder)
