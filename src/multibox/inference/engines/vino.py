"""OpenVINO: the fastest engine on x86-64.

Where the CPU has bfloat16, convolutions use it, which nearly halves their time. The exception is a light model whose
filters are not bfloat16 numbers already: rounding them would move its AP by up to 0.005. Either way OpenVINO keeps
all that follows the last convolutions, and so the decoding of boxes, in float32.

Its threads serve the whole process, and cannot be started again. So in a child that was forked after they had been
started, ONNX Runtime stands in.
"""

import os
import threading
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import openvino
from openvino import opset13 as ops

from multibox.errors import ModelError
from multibox.inference.engines import Engine, is_light
from multibox.inference.engines.forking import reset_after_fork
from multibox.machine import cache_folder, usable_cores
from multibox.spec import METADATA_KEY, spec_from_json

_CACHED_MODELS = 6
_FOLDING_ERROR = 16  # in a float32's last place


class OpenVinoEngine:
    name = "openvino"
    batch = 1
    _threads_owner: int | None = None  # the process that started OpenVINO's threads

    def __init__(self, path: Path, threads: int | None) -> None:
        self._path, self._graph = path, path.read_bytes()
        self._core = openvino.Core()
        try:
            model = self._core.read_model(path)
        except RuntimeError as error:
            raise ModelError(f"{path} is not a readable ONNX model. Copy or export it again.") from error
        key = ["framework", METADATA_KEY]
        self.spec = spec_from_json(model.get_rt_info(key).astype(str) if model.has_rt_info(key) else None, path)
        model.reshape([1, 3, self.spec.input.height, self.spec.input.width])
        self._model = _taking_rows_of_bytes(model)
        self.streams = threads or usable_cores()
        self._needs_float32 = is_light(path) and not _has_bfloat16_filters(self._model)
        self.reset()
        reset_after_fork(self)

    def reset(self) -> None:
        self._stand_in: Engine | None = None
        self._compiled: dict[bool, Any] = {}
        self._compiling = threading.Lock()
        self._idle: dict[bool, SimpleQueue] = {False: SimpleQueue(), True: SimpleQueue()}

    def run(self, pixels: np.ndarray, streaming: bool = False, floor: float = 0) -> tuple[np.ndarray, np.ndarray]:
        if OpenVinoEngine._threads_owner not in (None, os.getpid()):
            return self._onnx_runtime().run(pixels, streaming, floor)
        try:
            request = self._idle[streaming].get_nowait()
        except Empty:
            request = self._compile(streaming).create_infer_request()
        outputs = [request.infer(picture.reshape(len(picture), -1), share_inputs=True).to_tuple() for picture in pixels]
        self._idle[streaming].put(request)
        boxes, scores = outputs[0] if len(outputs) == 1 else map(np.concatenate, zip(*outputs, strict=True))
        return boxes, scores

    def _compile(self, streaming: bool) -> Any:
        """One picture is fastest with every core on it; a stream, with a picture on each core."""
        with self._compiling:
            if streaming not in self._compiled:
                OpenVinoEngine._threads_owner = os.getpid()
                settings = {"INFERENCE_NUM_THREADS": self.streams, "ENABLE_CPU_PINNING": False, **_cache_settings()}
                if self._needs_float32:
                    settings["INFERENCE_PRECISION_HINT"] = "f32"
                if streaming:
                    settings |= {"NUM_STREAMS": self.streams, "ENABLE_HYPER_THREADING": True}
                self._compiled[streaming] = self._core.compile_model(self._model, "CPU", settings)
            return self._compiled[streaming]

    def _onnx_runtime(self) -> Engine:
        from multibox.inference.engines.ort import OnnxRuntimeEngine

        with self._compiling:
            if self._stand_in is None:
                self._stand_in = OnnxRuntimeEngine(self._path, self.streams, self._graph)
                self.name = self._stand_in.name
            return self._stand_in


def _taking_rows_of_bytes(model: Any) -> Any:
    """The model with the input [H, W * 3], normalised in one pass and in the layout that the convolutions want.

    OpenVINO's own preprocessing takes three passes, and folds the divisor into the first filters, which rounds them.
    """
    (node,) = replaced = model.get_parameters()
    _, _, height, width = node.shape
    rows = ops.parameter([height, 3 * width], np.uint8)
    values = ops.convert(rows, np.float32)
    for kind, step in (("Subtract", ops.subtract), ("Divide", ops.divide)):
        for each in node.output(0).get_target_inputs():
            if each.get_node().get_type_name() == kind:
                node = each.get_node()
                values = step(values, np.resize(node.input_value(1).get_node().data, 3 * width))
                replaced.append(node)
    pictures = ops.transpose(ops.reshape(values, [1, height, width, 3], False), [0, 3, 1, 2])
    for each in replaced:
        each.output(0).replace(pictures.output(0))
    return openvino.Model(model.get_results(), [rows])


def _has_bfloat16_filters(model: Any) -> bool:
    for node in model.get_ops():
        if node.get_type_name() == "Convolution":
            filters = node.input_value(1).get_node()
            if filters.get_type_name() != "Constant" or filters.get_element_type() != openvino.Type.f32:
                return False
            # Such a number's low 16 bits are zero, give or take the error of folding a batch norm in.
            if ((filters.data.view(np.uint32) + _FOLDING_ERROR) & 0xFFFF > 2 * _FOLDING_ERROR).mean() > 0.1:
                return False
    return True


def _cache_settings() -> dict[str, Any]:
    """Keep the latest few compiled models, where the user's cache can be written."""
    try:
        folder = cache_folder() / "openvino"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for stale in sorted(folder.glob("*.blob"), key=os.path.getmtime)[:-_CACHED_MODELS]:
            stale.unlink(missing_ok=True)
    except (OSError, RuntimeError):
        return {}
    return {"CACHE_DIR": str(folder)} if os.access(folder, os.W_OK) else {}
