"""The default graph for ncnn, through its converter pnnx."""

import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import ncnn
import numpy as np
import onnx
import pnnx

from multibox.errors import ModelError
from multibox.exchange.onnx_export import with_batch
from multibox.inference.engines.ort import channels_first


class Converted(NamedTuple):
    layers: bytes  # the .param file
    weights: bytes  # the .bin file
    outputs: list[np.ndarray]  # what ncnn made of the test picture


def to_ncnn(graph: onnx.ModelProto, pixels: np.ndarray) -> Converted:
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(with_batch(graph, 1), Path(scratch, "model.onnx"))
        command = [pnnx.EXEC_PATH, "model.onnx", "fp16=0"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace", check=False)
        layers, weights = Path(scratch, "model.ncnn.param"), Path(scratch, "model.ncnn.bin")
        if done.returncode or not weights.exists():
            raise ModelError(f"pnnx could not convert this model: {done.stderr.strip()[-200:]}")
        return Converted(layers.read_bytes(), weights.read_bytes(), run(open_network(layers), pixels))


def open_network(layers: Path) -> ncnn.Net:
    """In float32, which on Arm is not its default."""
    network = ncnn.Net()
    network.opt.use_fp16_storage = network.opt.use_fp16_packed = network.opt.use_fp16_arithmetic = False
    if network.load_param(str(layers)) or network.load_model(str(layers.with_suffix(".bin"))):
        raise ModelError("ncnn lacks one of this model's layers, so nothing was written.")
    return network


def run(network: ncnn.Net, pixels: np.ndarray) -> list[np.ndarray]:
    """One RGB picture [1, H, W, 3] to the default graph's outputs."""
    (planes,) = channels_first(pixels)
    with network.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(planes).clone())
        return [np.array(extractor.extract(name)[1])[None] for name in ("out0", "out1")]
