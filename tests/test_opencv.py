"""A run's own graph in OpenCV. This needs no PyTorch, so it also runs on the lowest OpenCV, which is a 4."""

import cv2
import numpy as np
import onnxruntime
import pytest


@pytest.mark.parametrize("batch", [1, 3])
def test_the_default_graph_takes_any_batch_and_loads_in_opencv(run, shapes, batch):
    pictures = [cv2.imread(str(path)) for path in sorted(shapes.glob("test/*.jpg"))[:batch]]
    blob = cv2.dnn.blobFromImages(pictures, swapRB=True)
    expected = onnxruntime.InferenceSession(run / "model.onnx").run(["boxes", "scores"], {"pictures": blob})
    network = cv2.dnn.readNetFromONNX(str(run / "model.onnx"))
    network.setInput(blob)
    boxes, scores = network.forward(["boxes", "scores"])
    np.testing.assert_allclose(boxes, expected[0], atol=0.05)
    np.testing.assert_allclose(scores, expected[1], atol=1e-3)
