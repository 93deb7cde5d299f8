"""Files that released versions wrote must keep opening, and keep giving the same outputs."""

import tarfile
from pathlib import Path

import numpy as np
import pytest

import multibox
from multibox.network.storage import read_tensors
from multibox.spec import FORMAT_VERSION
from multibox.workflows.networks import load_network


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("format")
    with tarfile.open(Path(__file__).parent / f"formats/{request.param}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize(
    "file", ["mobile/model.onnx", *(f"{name}/model.safetensors" for name in ("mobile", "ssd300", "ssdlite320"))]
)
def test_a_model_gives_its_outputs(saved, file):
    expected, detector = np.load((saved / file).with_name("expected.npz")), multibox.load(saved / file, device="cpu")
    assert detector.classes == ("cat", "猫")
    boxes, scores = detector.engine.run(expected["pixels"])
    assert expected["every_seventh_score"].std() > 2e-3
    np.testing.assert_allclose(boxes[:, ::7], expected["every_seventh_box"], rtol=1e-2, atol=0.5)
    np.testing.assert_allclose(scores[:, ::7], expected["every_seventh_score"], rtol=2e-2, atol=1e-4)


def test_a_checkpoint_opens_and_resumes(saved, without_export, capsys):
    run = saved / "unfinished/run"
    stem = read_tensors(run / "checkpoint.safetensors")[0]["average/backbone.conv_stem.weight"]
    assert load_network(run).backbone.conv_stem.weight.equal(stem)
    assert len(multibox.train(saved / "unfinished/data", run, resume=True).classes) == 4
    assert "Resuming at step 2" in capsys.readouterr().err
    assert (run / "metrics.csv").read_text().splitlines()[-1].startswith("4,4,")
