import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import onnx
import pytest
import torch
from conftest import python
from media import PORTRAIT
from msgspec.structs import replace
from PIL import Image

import multibox
from multibox.data.pictures import read_picture
from multibox.errors import ModelError, UsageError
from multibox.exchange.onnx_export import save_model
from multibox.geometry.boxes import iou
from multibox.inference.drawing import draw_boxes
from multibox.inference.engines.pytorch import TorchEngine, candidates, sees_gpu
from multibox.network.storage import load_weights, read_tensors, write_tensors
from multibox.spec import FORMAT_VERSION
from multibox.training.rounding import round_to_bfloat16
from multibox.workflows.models import PACKAGED_FOLDER

needs_openvino = pytest.mark.skipif(not find_spec("openvino"), reason="OpenVINO is for x86-64")


@pytest.mark.parametrize(
    ("engine", "room"), [("onnxruntime", 0.001), pytest.param("openvino", 0.003, marks=needs_openvino)]
)
def test_engines_score_as_float32_pytorch_does(run, shapes, engine, room):
    expected = multibox.evaluate(multibox.load(run, engine="torch", device="cpu"), shapes)
    assert expected.ap50 > 0.5
    assert multibox.evaluate(multibox.load(run, engine=engine), shapes).ap == pytest.approx(expected.ap, abs=room)


@needs_openvino
def test_a_light_model_runs_in_bfloat16_only_if_its_filters_lose_nothing(run, tmp_path):
    model = load_weights(run / "model.safetensors")
    pixels = torch.randint(256, (1, 3, 128, 128), dtype=torch.uint8)
    round_to_bfloat16(model)
    expected = model(pixels)
    round_to_bfloat16(model)
    torch.testing.assert_close(model(pixels), expected, rtol=0, atol=1e-3)
    save_model(model, tmp_path)
    assert not multibox.load(tmp_path, engine="openvino").engine._needs_float32

    graph = onnx.load(tmp_path / "model.onnx")
    first = next(node.input[1] for node in graph.graph.node if node.op_type == "Conv")
    (filters,) = (each for each in graph.graph.initializer if each.name == first)
    filters.raw_data = (onnx.numpy_helper.to_array(filters) * np.float32(1.001)).tobytes()
    onnx.save(graph, tmp_path / "model.onnx")
    assert multibox.load(tmp_path, engine="openvino").engine._needs_float32


@pytest.mark.parametrize("threshold", [0.05, 0.4, 1])
def test_thinning_on_the_device_changes_no_detection(run, shapes, monkeypatch, threshold):
    detector = multibox.load(run, engine="torch")
    whole = detector.engine.run
    monkeypatch.setattr(detector.engine, "run", lambda pixels, *_: whole(pixels))
    expected = [(each.to_dict(), each.best_score) for each in detector.stream(shapes / "val", threshold)]

    def thinned(pixels, _, floor):
        boxes, scores = candidates(*map(torch.from_numpy, whole(pixels)), floor)
        assert boxes.shape[1] < sum(each.box_count for each in detector.spec.maps) / 2
        return boxes.numpy(), scores.numpy()

    monkeypatch.setattr(detector.engine, "run", thinned)
    assert [(each.to_dict(), each.best_score) for each in detector.stream(shapes / "val", threshold)] == expected


def as_if_on_a_gpu(model):
    engine = TorchEngine(model)
    engine._on_gpu, engine.streams = True, 4
    return multibox.Detector(engine)


def test_on_a_gpu_every_validation_runs_the_network_on_the_same_thread():
    model, threads = load_weights(PACKAGED_FOLDER / "model.safetensors"), set()
    pictures = [read_picture(PORTRAIT).pixels] * 9
    expected = multibox.Detector(TorchEngine(model))(pictures[0])
    model.register_forward_hook(lambda *_: threads.add(threading.current_thread()))
    for _ in range(2):
        *_, found = as_if_on_a_gpu(model).stream(pictures)
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.01)
    (thread,) = threads
    assert thread.is_alive()


def test_a_gpu_inherited_through_a_fork_is_refused(monkeypatch):
    detector = as_if_on_a_gpu(load_weights(PACKAGED_FOLDER / "model.safetensors"))
    monkeypatch.setattr("os.getpid", lambda: 1 << 30)
    with pytest.raises(UsageError, match="spawn"):
        detector(PORTRAIT)


@pytest.mark.parametrize("kind", ["cpu", "mps", "cuda"])
def test_the_engine_sees_the_gpu_that_auto_chooses(monkeypatch, kind):
    monkeypatch.setattr("multibox.inference.engines.pytorch.choose_device", lambda _: torch.device(kind))
    assert sees_gpu() == (kind != "cpu")


@needs_openvino
def test_openvino_decodes_a_heavy_models_boxes_in_float32(run, monkeypatch):
    monkeypatch.setattr("multibox.inference.engines.vino.is_light", lambda _: False)
    engine = multibox.load(run, engine="openvino").engine
    boxes, _ = engine.run(np.zeros((1, *engine.spec.input.size_wh[::-1], 3), np.uint8))
    rounded = torch.from_numpy(boxes).bfloat16().float().numpy()
    assert (boxes == rounded).mean() < 0.01
    reference, _ = multibox.load(run, engine="onnxruntime").engine.run(np.zeros((1, 128, 128, 3), np.uint8))
    assert np.median(np.abs(boxes - reference)) < np.median(np.abs(rounded - reference))


def test_every_kind_of_source_gives_the_same_detections(detector, photo):
    expected = detector(photo)
    assert len(expected) > 0
    array = np.asarray(Image.open(photo))
    for source in (str(photo), photo.read_bytes(), Image.open(photo), array):
        np.testing.assert_allclose(detector(source).xyxy, expected.xyxy, atol=0.5)
    np.testing.assert_array_equal(detector(array[..., ::-1], bgr=True).xyxy, detector(array).xyxy)


def test_boxes_come_in_the_pixels_of_the_upright_source(detector, photo, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(photo).resize((1536, 1408)).transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif)
    found = detector(tmp_path / "a.jpg")
    assert (found.width, found.height) == found.draw().size == (1536, 1408)
    assert iou(found.xyxy, detector(photo).xyxy[0] * (12, 11, 12, 11)).max() > 0.9


def test_detections_behave_like_a_table(detector, photo):
    found = detector(photo, threshold=0.05)
    assert list(found.scores) == sorted(found.scores, reverse=True)
    assert len(found[found.scores > found.scores[1]]) == len(found[0]) == 1
    assert [each.names[0] for each in found] == found.names.tolist()
    assert sum(found.counts().values()) == len(found.crops()) == len(found)
    assert Image.open(photo).size == found.draw().size
    assert found._repr_jpeg_().startswith(b"\xff\xd8")
    assert detector(photo, threshold=0.05, max_detections=1).capped
    assert len(detector(photo, threshold=1).draw().tobytes()) == 128 * 128 * 3


def test_streams_and_threads_keep_order_and_results(detector, shapes):
    paths = sorted((shapes / "test").glob("*.jpg"))
    expected = [detector(path).to_dict() for path in paths]
    with ThreadPoolExecutor(4) as pool:
        assert [found.to_dict() for found in pool.map(detector, paths)] == expected
    for found, alone in zip(detector.stream(shapes / "test"), expected, strict=True):
        assert found.source == alone["source"]
        assert found.scores[:1] == pytest.approx([each["score"] for each in alone["detections"][:1]], abs=0.02)


def test_predicting_imports_no_torch_and_needs_only_the_onnx(run, photo, tmp_path):
    shutil.copy(run / "model.onnx", tmp_path / "alone.onnx")
    done = python(
        "-X", "importtime", "-m", "multibox", "predict", tmp_path / "alone.onnx", photo, "--json", "--device", "cpu"
    )
    assert set(done.json) == {"source", "width", "height", "detections"}
    assert set(done.json["detections"][0]) == {"label", "score", "box"}
    assert "cv2" in done.err
    assert " torch\n" not in done.err


def test_a_lone_safetensors_without_torch_names_the_extra(run):
    script = f"import sys, multibox; sys.modules['torch'] = None; multibox.load({str(run / 'model.safetensors')!r})"
    assert 'pip install ".[train]"' in python("-c", script).err


def test_a_batch_goes_on_past_bad_files(run, photo, tmp_path, command):
    (tmp_path / "bad.jpg").write_text("<html>")
    done = command("predict", run, tmp_path / "bad.jpg", tmp_path / "absent.jpg", photo, "--json")
    assert (done.status, [line["source"] for line in done.lines]) == (1, [str(photo)])
    assert "bad.jpg" in done.err
    assert "absent.jpg" in done.err


def test_nothing_found_gives_the_best_score(run, photo, detector, command):
    done = command("predict", run, photo, "--threshold", 1)
    assert f"the best score is {detector(photo).scores[0]:.1f}"[:-1] in done.out


def test_outputs_never_replace_each_other_or_a_source(run, photo, tmp_path, command):
    for name in ("a/x.jpg", "b/x.jpg", "b/x.png"):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, tmp_path / "in" / name)
    assert command("predict", run, tmp_path / "in", "--out", tmp_path / "out").status == 0
    assert len(list((tmp_path / "out").rglob("*.jpg"))) == 3
    assert command("predict", run, tmp_path / "in", "--out", tmp_path / "out").status == 2
    assert command("predict", run, tmp_path / "in/a", "--out", tmp_path / "in/a", "--overwrite").status == 2
    assert (tmp_path / "in/a/x.jpg").read_bytes() == photo.read_bytes()


def test_the_onnx_file_holds_no_local_paths(run):
    assert b"site-packages" not in (run / "model.onnx").read_bytes()
    assert b".py" not in onnx.load(run / "model.onnx").graph.node[0].SerializeToString()


@pytest.mark.parametrize("name", ["absent", "junk.onnx", "junk.safetensors", "junk.pth"])
def test_what_is_not_a_model_gets_a_message(tmp_path, photo, name, command):
    if "." in name:
        (tmp_path / name).write_text("junk")
    done = command("predict", tmp_path / name, photo)
    assert (done.status, done.out) == (1, "")
    assert name in done.err


def test_a_later_format_is_refused_by_name(run, tmp_path):
    tensors, metadata = read_tensors(run / "model.safetensors")
    later = metadata["multibox"].replace(f'"format_version":{FORMAT_VERSION}', '"format_version":99,"novelty":1')
    write_tensors(tmp_path / "model.safetensors", tensors, {"multibox": later})
    with pytest.raises(ModelError, match="format version 99"):
        multibox.load(tmp_path)


def test_classes_and_agnostic_nms(detector, photo, run, command):
    everything = detector(photo, threshold=0.001)
    name = everything.names[0]
    only = command("predict", run, photo, "--classes", name, "--threshold", 0.001, "--threads", 1, "--json").json
    assert {each["label"] for each in only["detections"]} == {name} != set(everything.names)
    assert command("predict", run, photo, "--classes", "unicorn").status == 2

    def most_overlap(found):
        return np.triu(iou(found.xyxy[:, None], found.xyxy), 1).max()

    plain = multibox.load(run, brief=True)  # voting would move the boxes after NMS
    plain.spec = replace(plain.spec, selection=replace(plain.spec.selection, vote_above=1))
    agnostic = plain(photo, threshold=0.001, agnostic_nms=True)
    assert most_overlap(agnostic) <= detector.spec.selection.nms_iou < most_overlap(everything)
    assert agnostic.names[0] == name


def test_captions_in_other_scripts_are_drawn_with_their_own_letters():
    def drawn(caption):
        return draw_boxes(np.zeros((60, 200, 3), np.uint8), np.array([[5, 30, 99, 55]]), [0], [caption]).tobytes()

    assert len({drawn(caption) for caption in ("\u03bb\u03c9", "\u03c9\u03bb", "??", "\udcff\x00")}) == 4


def test_a_stream_may_be_fed_one_buffer_again_and_again(detector, shapes):
    paths = sorted((shapes / "val").glob("*.jpg"))

    def camera():
        buffer = np.empty((128, 128, 3), np.uint8)
        for path in paths:
            with Image.open(path) as picture:
                buffer[:] = picture
                yield buffer
            with Image.open(path) as picture:
                yield picture

    assert [found.counts() for found in detector.stream(camera())] == [
        detector(path).counts() for path in paths for _ in "ab"
    ]
