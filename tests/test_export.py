"""Each exported file, read the way its consumer reads it."""

import shutil

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import yaml
from msgspec.structs import replace
from onnxruntime.quantization.quant_utils import quantize_data

import multibox
from multibox.data.pictures import read_picture
from multibox.errors import ModelError, UsageError
from multibox.exchange import int8, profiles
from multibox.exchange.equalising import equalise
from multibox.exchange.gptq import round_filters
from multibox.geometry.boxes import iou
from multibox.inference.options import with_threshold
from multibox.network.layers import enlarged
from multibox.runs.folder import load_network
from multibox.workflows.export import targets

# What onnx-tensorrt 8 lists as supported, as far as an SSD could use it.
TENSORRT_8 = {
    *("Add", "Cast", "Clip", "Concat", "Conv", "DequantizeLinear", "Div", "Exp", "GlobalAveragePool", "HardSigmoid"),
    *("Identity", "MaxPool", "Min", "Mul", "Pow", "QuantizeLinear", "ReduceMax", "ReduceMean", "ReduceSum"),
    *("Relu", "Reshape", "Resize", "Sigmoid", "Slice", "Softmax", "Split", "Sqrt", "Sub", "Transpose"),
}


@pytest.fixture(autouse=True)
def exported_once(run, monkeypatch, request):
    """Converting takes seconds, and the run already holds the result."""
    if "size" not in request.node.name:
        monkeypatch.setattr(targets, "to_onnx", lambda _: onnx.load(run / "model.onnx"))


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


def test_a_fixed_batch_has_fixed_shapes_and_still_predicts(run, pixels, expected, tmp_path):
    path = multibox.export(run, tmp_path / "a.onnx", batch=2)
    assert [each.shape[0] for each in onnxruntime.InferenceSession(path).get_outputs()] == [2, 2]
    for engine in ("onnxruntime", "auto"):
        found = list(multibox.load(path, engine=engine).stream([pixels] * 3))
        assert [iou(each.xyxy[0], expected.xyxy[0]) > 0.95 for each in found] == [True] * 3
    network = cv2.dnn.readNetFromONNX(str(path))
    network.setInput(blob(pixels).repeat(2, 0))
    assert network.forward("scores")[1].max() == pytest.approx(expected.scores[0], abs=1e-3)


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
    graph, found = (
        profiles.wrap(onnx.load(run / "model.onnx"), with_threshold(detector.spec, 0.05), "nms"),
        detector(pixels, 0.05),
    )
    boxes = run_in_ort(graph.SerializeToString(), {"pictures": blob(pixels)})["boxes"][0]
    assert found.scores.min() < 0.1 < found.scores.max()
    np.testing.assert_allclose(boxes[: len(found)], found.xyxy, atol=0.05)


def test_thresholds_by_class_reach_the_graph_and_frigates_filters(run, shapes, tmp_path, monkeypatch):
    least, detector = {"star": 0.5, "circle": 0.1, None: 0.25}, multibox.load(run, engine="onnxruntime")
    path = multibox.export(run, tmp_path / "a.onnx", profile="frigate", threshold=least)
    session, counts = onnxruntime.InferenceSession(path), []
    for found in detector.stream(shapes / "val", least):
        (rows,) = session.run(None, {"pictures": found.pixels()[None].transpose(0, 3, 1, 2)})
        assert rows[rows[:, 6] >= 0, 6].tolist() == found.labels.tolist()
        np.testing.assert_allclose(rows[: len(found), 1:5], found.xyxy, atol=0.05)
        counts.append((len(found), len(detector(found.source, 0.1))))
    assert 0 < np.sum(counts, 0)[0] < np.sum(counts, 0)[1]
    filters = yaml.safe_load(path.with_suffix(".yml").read_text())["objects"]["filters"]
    assert [filters[name]["min_score"] for name in ("circle", "triangle", "star")] == pytest.approx(
        [0.4, 0.5, 2 / 3], abs=1e-5
    )
    monkeypatch.undo()
    stored = multibox.load(multibox.export(run, tmp_path / "b.onnx", threshold=least), brief=True).spec.selection
    assert (stored.threshold, stored.class_thresholds) == (0.25, {"star": 0.5, "circle": 0.1})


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


@pytest.mark.parametrize("quantised", [False, True])
def test_jetson_keeps_to_what_tensorrt_8_reads(run, few_shapes, tmp_path, quantised):
    model = onnx.load(
        multibox.export(run, tmp_path / "a.onnx", profile="jetson", int8=few_shapes if quantised else None)
    )
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    constants = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    assert [each.version for each in model.opset_import] == [13]
    assert {node.op_type for node in graph.node} <= TENSORRT_8
    assert all(side.dim_value for each in graph.value_info for side in each.type.tensor_type.shape.dim)
    assert all(len(node.input) == 1 for node in graph.node if node.op_type == "ReduceMax")
    zero_points = [constants[node.input[2]] for node in graph.node if node.op_type.endswith("uantizeLinear")]
    assert bool(zero_points) == quantised
    assert all(each.dtype == np.int8 and not each.any() for each in zero_points)


@pytest.mark.parametrize("threshold", [0.2, 0.45])
def test_frigate_sees_all_that_passes_the_threshold(run, pixels, tmp_path, threshold):
    path = multibox.export(run, tmp_path / "a.onnx", profile="frigate", threshold=threshold)
    config, found = (
        yaml.safe_load((tmp_path / "a.yml").read_text()),
        multibox.load(run, engine="torch")(pixels, threshold),
    )
    model, filters = config["model"], config["objects"]["filters"]
    assert (model["path"], model["width"], model["height"], model["input_tensor"]) == (
        "/config/a.onnx",
        128,
        128,
        "nchw",
    )
    assert config["objects"]["track"] == list(found.classes)
    (rows,) = run_in_ort(path, {"pictures": pixels.transpose(2, 0, 1)[None]}).values()
    rows, padding = rows[: len(found)], rows[len(found) :]
    assert [model["labelmap"][label] for label in rows[:, 6]] == found.names.tolist() != []
    assert (padding[:, 6] == -1).all()
    np.testing.assert_allclose(rows[:, 1:5], found.xyxy, atol=0.05)
    least = max(threshold, 0.4)
    np.testing.assert_allclose(rows[:, 5], np.interp(found.scores, (threshold, 1), (least, 1)), atol=1e-3)
    assert filters[found.names[0]] == {"min_score": least, "threshold": least}


def test_ncnn_finds_the_same_objects(run, pixels, expected, tmp_path):
    ncnn = pytest.importorskip("ncnn")
    multibox.export(run, tmp_path / "a.param", profile="ncnn")
    network = ncnn.Net()
    assert network.load_param(str(tmp_path / "a.param")) == network.load_model(str(tmp_path / "a.bin")) == 0
    with network.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat.from_pixels(pixels, ncnn.Mat.PixelType.PIXEL_RGB, 128, 128))
        boxes, scores = (np.array(extractor.extract(name)[1]) for name in ("out0", "out1"))
    row, label = np.unravel_index(scores.argmax(), scores.shape)
    assert (tmp_path / "labels.txt").read_text().splitlines()[label] == expected.names[0]
    assert scores[row, label] == pytest.approx(expected.scores[0], abs=0.01)
    assert iou(boxes[row], expected.xyxy[0]) > 0.8


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--out", "a.onnx", "--format", "ncnn"], "--profile"),
        (["--out", "a.onnx", "--format", "tflite", "--int8", "."], "--profile"),
        (["--out", "a.tflite"], "pass --profile tflite"),
        (["--out", "a.param", "--profile", "ncnn", "--int8", "."], "no int8"),
        (["--out", "a.onnx", "--profile", "nms", "--batch", "2"], "only the default"),
        (["--out", "a.onnx", "--profile", "frigate", "--frame", "1920x1080"], "square"),
        (["--out", "a.onnx", "--frame", "0x9"], "no pixels"),
        (["--out", "a.onnx", "--size", "8"], "32 to 4096"),
    ],
)
def test_a_wrong_call_writes_nothing(run, tmp_path, monkeypatch, command, arguments, message):
    monkeypatch.chdir(tmp_path)
    done = command("export", run, *arguments)
    assert (done.status, message in done.err, list(tmp_path.iterdir())) == (2, True, [])


def test_the_size_for_a_frame_needs_no_padding(run, pixels, tmp_path):
    frame = np.hstack([pixels, pixels, pixels[:, :88]])  # stretched by 1.35, it fills half of the input's height
    fitted = multibox.load(multibox.export(run, tmp_path / "a.onnx", frame="344x128"))
    assert fitted.spec.input.size_wh == (128, 64)
    assert iou(fitted(frame, 0.1).xyxy, multibox.load(run)(frame, 0.1).xyxy[0]).max() > 0.7


@pytest.mark.parametrize("size", [(1, 1), (5, 8), (8, 7), (37, 21)])
@pytest.mark.parametrize("step", [2, 3])
def test_the_neck_enlarges_by_nearest_neighbours(size, step):
    coarse = torch.rand(1, 2, *(-(-side // step) for side in size))
    assert torch.equal(enlarged(coarse, *size), torch.nn.functional.interpolate(coarse, size))


def test_equalising_evens_the_channels_and_keeps_the_outputs(run, pixels):
    model, even, batch, spreads = load_network(run), load_network(run), torch.from_numpy(blob(pixels)), []
    equalise(even, [batch.flip(2)])

    def note_spread(_, features):
        peaks = features[0].amax((0, 2, 3))
        spreads.append(peaks.max() / peaks.median())

    for each in (model, even):
        each.backbone.blocks[0][0].conv.register_forward_pre_hook(note_spread)
    with torch.no_grad():
        torch.testing.assert_close(model(batch), even(batch), atol=1e-3, rtol=0)
    assert spreads[1] < 0.9 * spreads[0]


def test_rounded_filters_lie_on_the_quantisers_grid_and_beat_plain_rounding():
    layer, pictures = torch.nn.Conv2d(4, 8, 3), torch.nn.functional.avg_pool2d(torch.rand(4, 4, 24, 24), 3, 1)
    exact, unit = layer(pictures[3]), layer.weight.abs().amax((1, 2, 3), keepdim=True) / int8.REDUCED_STEPS
    plain = torch.nn.functional.conv2d(pictures[3], (layer.weight / unit).round() * unit, layer.bias)
    round_filters(layer, pictures[:3].split(1), int8.REDUCED_STEPS)
    assert (layer(pictures[3]) - exact).norm() < (plain - exact).norm() / 2
    for weights in layer.weight.detach().numpy():
        *_, scale, whole = quantize_data(weights.ravel(), onnx.TensorProto.INT8, symmetric=True, reduce_range=True)
        np.testing.assert_allclose(scale * whole, weights.ravel(), atol=1e-6)


def test_a_size_with_a_map_of_one_cell_gives_opencv_no_filter_to_misread(run, tmp_path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(multibox.export(run, tmp_path / "a.onnx", size="160x64"))).graph
    shapes = {each.name: [side.dim_value for side in each.type.tensor_type.shape.dim] for each in graph.value_info}
    filters = {each.name: each.dims for each in graph.initializer}
    on_one_row = [node for node in graph.node if node.op_type == "Conv" and shapes[node.input[0]][2] == 1]
    assert {filters[node.input[1]][2] for node in on_one_row} == {1}


def test_int8_is_calibrated_for_dark_and_bright_pictures_alike(run, pixels):
    pictures = [pixels // 4, 255 - pixels // 4] * 8
    graph = int8.quantise(load_network(run), sorted(pictures, key=np.mean)).graph
    first = next(node for node in graph.node if node.op_type == "QuantizeLinear" and "Div" in node.input[0])
    (scale,) = (onnx.numpy_helper.to_array(each) for each in graph.initializer if each.name == first.input[1])
    assert 255 * scale > 0.95 * np.ptp(pictures) / 58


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
    quantise = int8.quantise
    monkeypatch.setattr(int8, "quantise", lambda model, inputs, **_: quantise(model, [inputs[0] * np.float32(1000)]))
    with pytest.raises(ModelError, match="int8 takes AP from"):
        multibox.export(run, tmp_path / "bad.onnx", int8=tmp_path / "bare")
    assert not (tmp_path / "bad.onnx").exists()
