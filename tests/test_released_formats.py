"""Files that released versions wrote must keep opening, and keep giving the same outputs."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

import multibox
from multibox.network.storage import read_tensors
from multibox.runs.folder import load_network
from multibox.spec import FORMAT_VERSION

DESIGNS = ("mobile", "ssd300", "ssd512", "ssdlite320")


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("format") / str(request.param)
    with tarfile.open(Path(__file__).parent / f"formats/{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("file", ["mobile/model.onnx", *(f"{name}/model.safetensors" for name in DESIGNS)])
def test_a_model_gives_its_outputs(saved, file):
    if (saved.name, file) == ("1", "ssd512/model.safetensors"):
        pytest.skip("not in that version's fixture")
    expected, detector = np.load((saved / file).with_name("expected.npz")), multibox.load(saved / file, device="cpu")
    assert detector.classes == ("cat", "猫")
    boxes, scores = detector.engine.run(expected["pixels"])
    assert expected["every_seventh_score"].std() > 2e-3
    np.testing.assert_allclose(boxes[:, ::7], expected["every_seventh_box"], rtol=1e-2, atol=0.5)
    np.testing.assert_allclose(scores[:, ::7], expected["every_seventh_score"], rtol=2e-2, atol=1e-4)


def test_a_model_keeps_its_way_of_selecting_and_is_saved_again_as_the_current_version(saved):
    spec = multibox.load(saved / "mobile", brief=True).spec
    assert spec.selection.vote_above == (1 if saved.name == "1" else 0.1)
    assert json.loads(spec.to_json())["format_version"] == FORMAT_VERSION


def test_a_checkpoint_opens_and_resumes(saved, without_export, capsys):
    run = saved / "unfinished/run"
    stem = read_tensors(run / "checkpoint.safetensors")[0]["average/backbone.conv_stem.weight"]
    assert load_network(run).backbone.conv_stem.weight.equal(stem)
    assert len(multibox.train(saved / "unfinished/data", run, resume=True).classes) == 4
    assert "Resuming at step 2" in capsys.readouterr().err
    assert (run / "metrics.csv").read_text().splitlines()[-1].startswith("4,4,")
