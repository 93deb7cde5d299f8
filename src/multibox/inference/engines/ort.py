"""ONNX Runtime, in float32. It runs everywhere."""

import threading
from math import ceil
from pathlib import Path

import numpy as np
import onnxruntime

from multibox.errors import ModelError
from multibox.inference.engines import INPUT, OUTPUTS
from multibox.inference.engines.forking import reset_after_fork
from multibox.machine import usable_cores
from multibox.spec import METADATA_KEY, spec_from_json


def open_session(model: Path | bytes, threads: int) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave the cores to decoding between runs
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxRuntimeEngine:
    name = "onnxruntime"

    def __init__(self, path: Path, threads: int | None, graph: bytes | None = None) -> None:
        """`graph` is the file's content, if that has been read already."""
        self.streams = threads or usable_cores()
        self._graph = graph or path.read_bytes()  # sessions are opened later, when the file may be another model
        self.reset()
        try:
            session = self._session(streaming=False)
        except Exception as error:  # its errors share no base class
            raise ModelError(f"{path} is not a readable ONNX model. Copy or export it again.") from error
        self.spec = spec_from_json(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY), path)
        size = session.get_inputs()[0].shape[0]
        self._fixed_batch = size if isinstance(size, int) else 0
        self.batch = self._fixed_batch or 1
        reset_after_fork(self)

    def reset(self) -> None:
        self._sessions: dict[bool, onnxruntime.InferenceSession] = {}
        self._opening = threading.Lock()

    def run(self, pixels: np.ndarray, streaming: bool = False, floor: float = 0) -> tuple[np.ndarray, np.ndarray]:
        session, size = self._session(streaming), self._fixed_batch or len(pixels)
        if size == len(pixels):
            boxes, scores = session.run(OUTPUTS, {INPUT: channels_first(pixels)})
            return boxes, scores
        batches = np.resize(pixels, (ceil(len(pixels) / size), size, *pixels.shape[1:]))  # filled with repeats
        boxes, scores = map(np.concatenate, zip(*(self.run(each, streaming) for each in batches), strict=True))
        return boxes[: len(pixels)], scores[: len(pixels)]

    def _session(self, streaming: bool) -> onnxruntime.InferenceSession:
        with self._opening:
            if streaming not in self._sessions:  # each stream has one core
                self._sessions[streaming] = open_session(self._graph, 1 if streaming else self.streams)
            return self._sessions[streaming]


def channels_first(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)
