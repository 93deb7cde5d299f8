"""LiteRT, for a `.tflite` export. Its file holds NMS, so the boxes that come out are detections already."""

import io
import zipfile
from pathlib import Path
from queue import Empty, SimpleQueue

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from multibox.errors import ModelError
from multibox.inference.engines.forking import reset_after_fork
from multibox.machine import usable_cores
from multibox.spec import spec_from_json

SPEC_FILE = "multibox.json"  # in the zip at the file's end
MOST_THREADS = 16  # on which an export is right


class LiteRtEngine:
    name = "litert"
    batch = 1

    def __init__(self, path: Path, threads: int | None, content: bytes | None = None) -> None:
        """`content` is the file's, if that has been read already."""
        self._content, self.streams = content or path.read_bytes(), threads or usable_cores()
        try:
            described = zipfile.ZipFile(io.BytesIO(self._content)).read(SPEC_FILE).decode()
        except (zipfile.BadZipFile, KeyError):
            described = None
        self.spec = spec_from_json(described, path)
        self.reset()
        try:
            self._idle[False].put(self._open(streaming=False))
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"LiteRT cannot run {path}: {error}") from error
        reset_after_fork(self)

    def reset(self) -> None:
        self._idle: dict[bool, SimpleQueue[Interpreter]] = {False: SimpleQueue(), True: SimpleQueue()}

    def run(self, pixels: np.ndarray, streaming: bool = False, floor: float = 0) -> tuple[np.ndarray, np.ndarray]:
        try:
            interpreter = self._idle[streaming].get_nowait()
        except Empty:
            interpreter = self._open(streaming)
        boxes, scores = zip(*(self._detect(interpreter, picture) for picture in pixels), strict=True)
        self._idle[streaming].put(interpreter)
        return np.stack(boxes), np.stack(scores)

    def _open(self, streaming: bool) -> Interpreter:
        threads = 1 if streaming else min(self.streams, MOST_THREADS)
        interpreter = Interpreter(model_content=self._content, num_threads=threads)
        interpreter.allocate_tensors()
        return interpreter

    def _detect(self, interpreter: Interpreter, picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], picture[None])
        interpreter.invoke()
        boxes, labels, scores, count = (
            interpreter.get_tensor(each["index"])[0] for each in interpreter.get_output_details()
        )
        found, table = np.arange(int(count)), np.zeros((len(boxes), len(self.spec.classes)), np.float32)
        table[found, labels[found].astype(int)] = scores[found]
        return boxes[:, [1, 0, 3, 2]] * np.array(self.spec.input.size_wh * 2, np.float32), table
