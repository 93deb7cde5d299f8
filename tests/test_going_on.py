"""Training on from a model, with --from."""

import shutil
import signal

import numpy as np
import pytest
import torch
from conftest import weights
from test_train import before_step

import multibox
from multibox.data.identity import checksums, listed
from multibox.data.loading import load_dataset
from multibox.data.shapes import CLASSES
from multibox.network.storage import load_weights
from multibox.runs.going_on import past
from multibox.spec import Experience

pytestmark = pytest.mark.usefixtures("without_export")


def copied(samples, folder):
    folder.mkdir(parents=True)
    for each in samples:
        for file in each.path.parent.glob(f"{each.path.stem}.*"):
            shutil.copy(file, folder / f"copy of {file.name}")
    return folder


def test_a_model_knows_its_pictures_under_any_name_and_its_graph_does_not(run, shapes, tmp_path):
    splits, experience = load_dataset(shapes).splits, load_weights(run / "model.safetensors").experience
    assert (experience.samples, sorted(listed(experience))) == (12 * 240, sorted(checksums(splits["train"])))
    some = checksums(load_dataset(copied(splits["train"][:30] + splits["test"][:10], tmp_path / "some")).samples)
    assert past(experience, some).missing_pictures == 210
    assert past(Experience(unlisted=300), some).missing_pictures == 260
    assert b"experience" not in (run / "model.onnx").read_bytes()


def test_classes_that_the_new_pictures_lack_keep_their_place_threshold_and_detections(
    run, detector, shapes, tmp_path, capsys
):
    without = [each for each in load_dataset(shapes).splits["test"] if CLASSES.index("star") not in each.labels][:12]
    data = copied(without, tmp_path / "data")
    tuned = multibox.train(data, tmp_path / "run", start_from=run, val_split="none", settings={"recipe.iterations": 30})
    assert "Kept, though no training picture is labelled with them: star." in capsys.readouterr().err
    assert (tuned.classes, tuned.spec.thresholds) == (detector.classes, detector.spec.thresholds)
    before, after = (multibox.evaluate(each, shapes, split="val").classes["star"] for each in (detector, tuned))
    assert (after.ap50, after.recall) == pytest.approx((before.ap50, before.recall), abs=0.1)
    assert before.recall > 0.3
    assert not weights(run)["box_predictors.layers.0.0.weight"].equal(
        weights(tmp_path / "run")["box_predictors.layers.0.0.weight"]
    )


def test_a_worse_model_is_not_the_result(run, detector, shapes, tmp_path, capsys):
    splits, ruin = load_dataset(shapes).splits, {"recipe.iterations": 3, "recipe.solver.rate": 0.3, "recipe.guard": 0}
    copied(splits["test"][:8], tmp_path / "data/train")
    copied(splits["val"][:6] + splits["train"][:5], tmp_path / "data/val")
    tuned = multibox.train(tmp_path / "data", tmp_path / "run", start_from=run, settings=ruin)
    said = capsys.readouterr().err
    assert "trained on 5 of the validation pictures" in said
    assert "Both on 6 pictures" in said
    assert "the earlier weights stay" in (tmp_path / "run/report.html").read_text()
    torch.testing.assert_close(weights(tmp_path / "run"), weights(run), rtol=0, atol=0)
    assert tuned.spec.selection == detector.spec.selection
    assert multibox.evaluate(tmp_path / "run/rejected.safetensors", shapes, split="val").ap < 0.1

    multibox.train(tmp_path / "data", tmp_path / "run", start_from=run, settings=ruin, val_split="none", overwrite=True)
    assert not (tmp_path / "run/rejected.safetensors").exists()


def test_a_new_class_is_learned_beside_the_old_and_the_run_resumes_exactly(
    run, detector, shapes, tmp_path, monkeypatch
):
    call = {
        "start_from": run,
        "rename": {"star": "comet"},
        "epochs": 6,
        "val_split": "none",
        "train_split": "test",
        "device": "cpu",
    }
    tuned = multibox.train(shapes, tmp_path / "whole", **call)
    assert tuned.classes == (*detector.classes, "comet")
    assert multibox.evaluate(tuned, shapes, split="val", rename=call["rename"]).classes["comet"].ap50 > 0.1
    experience = load_weights(tmp_path / "whole/model.safetensors").experience
    assert len(np.unique(listed(experience))) == 300

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_step(patch, lambda trainer: trainer.steps == 5 and signal.raise_signal(signal.SIGINT))
        multibox.train(shapes, tmp_path / "broken", **call)
    multibox.train(shapes, tmp_path / "broken", **call, resume=True)
    torch.testing.assert_close(weights(tmp_path / "broken"), weights(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.parametrize(("classes", "expected"), [((), CLASSES), (("cat", "star"), ("cat", "star"))])
def test_a_model_of_other_classes_lends_only_its_layers_unless_classes_names_some(few_shapes, classes, expected):
    assert set(load_dataset(few_shapes, {"classes": classes}, inherited=("dog", "cat")).classes) == set(expected)
