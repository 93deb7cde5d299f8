"""Each exported file, read the way its consumer reads it."""

import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
from msgspec.structs import replace

import multibox
from multibox.data.pictures import read_picture
from multibox.errors import ModelError, UsageError
from multibox.exchange import profiles
from multibox.geometry.boxes import iou
from multibox.workflows import export as export_workflow
from multibox.workflows.export import int8 as export_int8


@pytest.fixture(autouse=True)
def exported_once(run, monkeypatch, request):
    """Converting takes seconds, and the run already holds the result."""
    if "size" not in request.node.name:
        monkeypatch.setattr(export_workflow, "to_onnx", lambda _: onnx.load(run / "model.onnx"))


@pytest.fixture(scope="module")
def pixels(photo):
    return read_picture(photo).pixels


@pytest.fixture(scope="module")
def expected(run, photo):
    found = multibox.load(run, engine="torch", device="cpu")(photo)
    assert len(found) > 0
    return found


def run_in_ort(path, feed):
    session = onnxruntime.InferenceSession(path)
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feed), strict=True))


def blob(pixels):
    return cv2.dnn.blobFromImage(pixels)


@pytest.mark.skipif(cv2.__version__ < "5", reason="OpenCV 4 cannot resize to a size given as a tensor")
def test_the_default_graph_takes_any_batch_and_loads_in_opencv(run, pixels, tmp_path):
    path = multibox.export(run, tmp_path / "a.onnx")
    outputs = run_in_ort(path, {"pictures": blob(pixels).repeat(3, 0)})
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(blob(pixels))
    boxes, scores = network.forward(["boxes", "scores"])
    np.testing.assert_allclose(boxes[0], outputs["boxes"][2], atol=0.05)
    np.testing.assert_allclose(scores[0], outputs["scores"][2], atol=1e-3)


def test_nms_outputs_have_a_fixed_size_and_come_best_first(run, pixels, expected, tmp_path):
    path, count = multibox.export(run, tmp_path / "a.onnx", profile="nms"), len(expected)
    outputs = run_in_ort(path, {"pictures": blob(pixels)})
    np.testing.assert_allclose(outputs["boxes"][0, :count], expected.xyxy, atol=0.05)
    np.testing.assert_allclose(outputs["scores"][0], np.pad(expected.scores, (0, 300 - count)), atol=1e-3)
    assert outputs["labels"][0].tolist() == [*expected.labels, *[-1] * (300 - count)]
    nothing = run_in_ort(
        multibox.export(run, path, profile="nms", threshold=1, overwrite=True), {"pictures": blob(pixels)}
    )
    assert nothing["labels"].tolist() == [[-1] * 300]


@pytest.mark.parametrize("changes", [{}, {"vote_above": 1}, {"clip_before_nms": False}])
def test_the_graph_selects_as_the_detector_does(run, pixels, changes):
    detector = multibox.load(run, engine="onnxruntime")
    detector.spec = replace(detector.spec, selection=replace(detector.spec.selection, **changes))
    graph, found = profiles.wrap(onnx.load(run / "model.onnx"), detector.spec, "nms", 0.05), detector(pixels, 0.05)
    boxes = run_in_ort(graph.SerializeToString(), {"pictures": blob(pixels)})["boxes"][0]
    assert found.scores.min() < 0.1 < found.scores.max()
    np.testing.assert_allclose(boxes[: len(found)], found.xyxy, atol=0.05)


def test_detection_output_as_frigate_reads_it(run, pixels, expected, tmp_path):
    openvino = pytest.importorskip("openvino")
    model = openvino.Core().compile_model(multibox.export(run, tmp_path / "a.onnx", profile="detection-output"), "CPU")
    (given,), (output,) = model.inputs, model.outputs
    assert (list(given.get_shape()), list(output.get_shape())) == ([1, 128, 128, 3], [1, 1, 300, 7])
    request = model.create_infer_request()
    request.infer(openvino.Tensor(array=pixels[None].copy()))
    rows, names = request.get_output_tensor(0).data[0][0], (tmp_path / "labels.txt").read_text().splitlines()
    picture, label, score, *fractions = rows[0]
    assert (picture, names[int(label)], score) == (0, expected.names[0], pytest.approx(expected.scores[0], abs=0.03))
    assert iou(128 * np.array(fractions), expected.xyxy[0]) > 0.9
    assert rows[-1].tolist() == [-1, 0, 0, 0, 0, 0, 0]


def test_jetson_as_detectnet_reads_it(run, pixels, expected, tmp_path):
    outputs = run_in_ort(
        multibox.export(run, tmp_path / "a.onnx", profile="jetson"), {"input_0": blob(pixels) / 127.5 - 1}
    )
    names, scores = (tmp_path / "labels.txt").read_text().splitlines(), outputs["scores"][0]
    assert (names[0], len(names)) == ("BACKGROUND", scores.shape[1])
    row, column = np.unravel_index(scores[:, 1:].argmax(), scores[:, 1:].shape)
    assert names[column + 1] == expected.names[0]
    unvoted = run_in_ort(run / "model.onnx", {"pictures": blob(pixels)})["boxes"][0, row]
    np.testing.assert_allclose(128 * outputs["boxes"][0, row], unvoted, atol=0.05)
    assert iou(unvoted, expected.xyxy[0]) > 0.8
    with pytest.raises(ModelError, match="another program"):
        multibox.load(tmp_path / "a.onnx")


def test_another_size_keeps_the_weights(run, pixels, expected, tmp_path):
    wide = multibox.load(multibox.export(run, tmp_path / "a.onnx", size="256x128"))
    assert iou(wide(np.hstack([pixels, pixels])).xyxy, expected.xyxy[0]).max() > 0.8


def test_a_faulty_graph_is_never_written(run, tmp_path, monkeypatch):
    jetson = profiles.PROFILES["jetson"]
    monkeypatch.setitem(profiles.PROFILES, "jetson", jetson._replace(before=jetson.before.replace("127.5", "100.0")))
    with pytest.raises(ModelError, match="nothing was written"):
        multibox.export(run, tmp_path / "a.onnx", profile="jetson")
    assert not list(tmp_path.iterdir())


def test_another_models_labels_are_not_replaced(run, tmp_path):
    (tmp_path / "labels.txt").write_text("cat")
    with pytest.raises(UsageError, match=r"labels\.txt"):
        multibox.export(run, tmp_path / "a.onnx", profile="jetson")


def test_int8_keeps_the_accuracy_and_reports_it(run, shapes, tmp_path, command):
    done = command("export", run, "--out", tmp_path / "a.onnx", "--int8", shapes)
    assert "AP on val" in done.err
    assert (tmp_path / "a.onnx").stat().st_size < (run / "model.onnx").stat().st_size / 2
    assert multibox.evaluate(tmp_path / "a.onnx", shapes).ap > multibox.evaluate(run, shapes).ap - 0.03


def test_int8_on_bare_pictures_refuses_a_collapse(run, shapes, tmp_path, monkeypatch):
    shutil.copytree(shapes / "val", tmp_path / "bare", ignore=shutil.ignore_patterns("*.xml"))
    multibox.export(run, tmp_path / "good.onnx", int8=tmp_path / "bare", profile="nms")
    quantise = export_int8.quantise
    monkeypatch.setattr(export_int8, "quantise", lambda graph, inputs: quantise(graph, [inputs[0] * 1000.0]))
    with pytest.raises(ModelError, match="int8 takes AP from"):
        multibox.export(run, tmp_path / "bad.onnx", int8=tmp_path / "bare")
    assert not (tmp_path / "bad.onnx").exists()
