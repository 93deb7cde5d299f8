"""Shared fixtures. Where PyTorch is not installed, whatever turns out to need the [train] extra is skipped."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import pytest

import multibox
from multibox.cli.app import main
from multibox.data.shapes import draw_dataset
from multibox.errors import _EXTRA_OF_MODULE

FROM_SCRATCH = {"recipe.pretrained": False}
QUICK = {"epochs": 3, "size": 64, "device": "cpu", "settings": FROM_SCRATCH}

WITH_TORCH = find_spec("torch") is not None
_TRAIN_MODULES = "|".join(module for module, extra in _EXTRA_OF_MODULE.items() if extra == "train")
_WANT_OF_TRAIN = re.compile(rf"No module named '({_TRAIN_MODULES})'|needs the \[train\] extra")
_SKIP_REASON = "needs the [train] extra"


def _lacks_train(text):
    return not WITH_TORCH and _WANT_OF_TRAIN.search(text)


def _skipped_for_want_of_train(report):
    if report.failed and _lacks_train(report.longreprtext):
        report.outcome, report.longrepr = "skipped", (report.fspath, 0, _SKIP_REASON)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_for_want_of_train((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_for_want_of_train((yield))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    draw_dataset(folder, {"train": 240, "val": 16, "test": 60}, side=128)
    return folder


@pytest.fixture(scope="session")
def few_shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    draw_dataset(folder, {"train": 17, "val": 3}, side=64)
    return folder


@pytest.fixture(scope="session")
def run(shapes, tmp_path_factory):
    """A run folder, really trained. In a folder named by MULTIBOX_TEST_RUN it serves later sessions too."""
    folder = Path(os.environ.get("MULTIBOX_TEST_RUN") or tmp_path_factory.mktemp("run"))
    if not (folder / "model.onnx").exists():
        multibox.train(shapes, folder, epochs=12, size=128, settings={"recipe.augmentation.mosaic_probability": 0})
    return folder


@pytest.fixture(scope="session")
def detector(run):
    return multibox.load(run, device="cpu")


@pytest.fixture(scope="session")
def photo(shapes):
    return shapes / "test" / "test-0000.jpg"


@pytest.fixture
def without_export(monkeypatch):
    """Exporting takes longer than these short runs, and has tests of its own."""
    from multibox.exchange import onnx_export
    from multibox.network.storage import save_weights

    monkeypatch.setattr(onnx_export, "save_model", lambda model, out: save_weights(model, out / "model.safetensors"))


def weights(folder):
    from multibox.network.storage import read_tensors

    return read_tensors(folder / "model.safetensors")[0]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


def _outcome(status, out, err):
    if status and _lacks_train(err):
        pytest.skip(_SKIP_REASON)
    return Outcome(status, out, err)


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs the command line in this process."""

    def call(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["multibox", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return _outcome(stopped.value.code or 0, *capsys.readouterr())

    return call


def python(*arguments, check=False, **options):
    """Runs a new interpreter."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    outcome = _outcome(done.returncode, done.stdout, done.stderr)
    assert not (check and outcome.status), outcome.err
    return outcome
