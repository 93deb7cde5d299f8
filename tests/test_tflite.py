"""The TFLite export, in LiteRT and in Arm's compiler."""

import re
import zipfile

import numpy as np
import pytest
from conftest import python
from msgspec.structs import replace

import multibox
from multibox.data.pictures import read_picture
from multibox.errors import ModelError, UsageError
from multibox.network.storage import model_metadata
from multibox.spec import WEIGHTS_KEY

conversion = pytest.importorskip("multibox.exchange.tflite.conversion")
Interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter


@pytest.fixture(scope="module", autouse=True)
def converted_once():
    """Converting takes a quarter of a minute, and both exports begin with the same network."""
    convert, done = conversion.convert, {}

    def remembering(model):
        key = model_metadata(model)[WEIGHTS_KEY]
        done[key] = done.get(key) or convert(model)
        return done[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(conversion, "convert", remembering)
        yield


@pytest.fixture(scope="module")
def in_float(run, tmp_path_factory):
    return multibox.export(run, tmp_path_factory.mktemp("tflite") / "a.tflite", profile="tflite")


@pytest.fixture(scope="module")
def in_int8(run, shapes, tmp_path_factory):
    return multibox.export(run, tmp_path_factory.mktemp("tflite") / "a.tflite", profile="tflite", int8=shapes)


@pytest.fixture(scope="module")
def plain(run):
    detector = multibox.load(run, engine="onnxruntime")
    selection = replace(detector.spec.selection, vote_above=1, clip_before_nms=False)
    detector.spec = replace(detector.spec, selection=selection)
    return detector


def test_it_is_read_as_any_ssd_is(in_float, plain, photo):
    interpreter, expected = Interpreter(str(in_float)), plain(photo, 0.2)
    interpreter.allocate_tensors()
    (given,) = interpreter.get_input_details()
    assert (given["dtype"], given["shape"].tolist()) == (np.uint8, [1, 128, 128, 3])
    interpreter.set_tensor(given["index"], read_picture(photo).pixels[None])
    interpreter.invoke()
    boxes, classes, scores, count = (
        interpreter.get_tensor(each["index"])[0] for each in interpreter.get_output_details()
    )
    names, found = in_float.with_name("labels.txt").read_text().splitlines(), slice(len(expected))
    assert count >= len(expected) > 0
    assert [names[int(label)] for label in classes[found]] == expected.names.tolist()
    np.testing.assert_allclose(scores[found], expected.scores, atol=1e-3)
    np.testing.assert_allclose(128 * boxes[found, [1, 0, 3, 2]].clip(0, 1), expected.xyxy, atol=0.05)
    assert zipfile.ZipFile(in_float).read("labels.txt").decode().splitlines() == names == list(plain.classes)


def test_thresholds_by_class_are_in_the_file(run, plain, shapes, tmp_path):
    least = {"star": 0.5, "circle": 0.1, None: 0.25}
    exported = multibox.load(multibox.export(run, tmp_path / "a.tflite", profile="tflite", threshold=least))
    ours, theirs, every = (
        sorted(name for found in each.stream(shapes / "val", given) for name in found.names)
        for each, given in ((plain, least), (exported, 0), (plain, 0.1))
    )
    assert ours == theirs != every


@pytest.mark.parametrize("threads", [2, 3, 16, 17])
def test_no_class_is_lost_on_several_threads(in_float, shapes, threads):
    pictures, alone = sorted(shapes.glob("test/*.jpg"))[:8], multibox.load(in_float, threads=1)
    expected = [alone(each).names.tolist() for each in pictures]
    assert {name for each in expected for name in each} == set(alone.classes)
    detector = multibox.load(in_float, threads=threads)
    assert [detector(each).names.tolist() for each in pictures] == expected


def test_eval_scores_what_ships(in_float, in_int8, plain, shapes, command):
    own = multibox.evaluate(plain, shapes).ap
    assert command("eval", in_float, shapes, "--json").json["ap"] == pytest.approx(own, abs=0.002)
    assert multibox.evaluate(in_int8, shapes).ap == pytest.approx(own, abs=0.04)
    assert in_int8.stat().st_size < in_float.stat().st_size / 2


def test_int8_does_not_cut_off_the_surest_scores(in_float, in_int8, shapes):
    best = [
        max(found.best_score for found in multibox.load(each).stream(shapes / "test")) for each in (in_float, in_int8)
    ]
    assert best[1] == pytest.approx(best[0], abs=0.015)


def test_an_npu_takes_all_but_the_post_processing(in_int8, tmp_path):
    pytest.importorskip("ethosu.vela")
    done = python("-m", "ethosu.vela", in_int8, "--output-dir", tmp_path, "--show-cpu-operations", check=True)
    # The operator, two that dequantise its inputs, and two around its empty classes.
    assert re.search(r"CPU operators = 5 ", done.out), done.out


def test_other_files_and_engines_are_refused(in_float, tmp_path):
    (tmp_path / "other.tflite").write_bytes(in_float.read_bytes()[:-2000])
    with pytest.raises(ModelError, match="not a multibox model"):
        multibox.load(tmp_path / "other.tflite")
    with pytest.raises(UsageError, match="LiteRT"):
        multibox.load(in_float, engine="openvino")
