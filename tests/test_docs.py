"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from conftest import FROM_SCRATCH
from media import write_clip

from multibox.cli.app import app
from multibox.data.pictures import read_picture
from multibox.exchange import onnx_export
from multibox.runs.settings import gather

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# These need a download, another project's checkpoint or the demo's folder, so only their arguments are checked.
NOT_RUN = ("-coco ", "multibox import ", "multibox-demo/", " voc2007 ", " bccd")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture
def users_folder(run, few_shapes, photo, tmp_path, monkeypatch):
    """The files that the examples name. Trainings take one step, and then leave a model that has learned."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(few_shapes, "my_data")
    shutil.copytree(few_shapes / "val", "my_data/test")
    for folder in ("photos", "more_photos", "new_pictures"):
        Path(folder).mkdir()
        shutil.copy(photo, f"{folder}/{folder}.jpg")
    shutil.copy(photo, "photo.jpg")
    write_clip(Path("clip.mp4"), read_picture(photo).pixels)
    brief = {"recipe.minutes": None, "recipe.epochs": None, "recipe.iterations": 1, "recipe.batch": 2}
    brief |= {"model.input.width": 96, "model.input.height": 96, **FROM_SCRATCH}
    monkeypatch.setattr("multibox.workflows.train.gather", lambda config, values: gather(config, values | brief))

    def leave_model(_, folder):
        Path(folder).mkdir(exist_ok=True)
        for name in ("model.onnx", "model.safetensors"):
            shutil.copy(run / name, folder)

    monkeypatch.setattr(onnx_export, "save_model", leave_model)


@pytest.mark.parametrize(
    "page", [each for each in PAGES if "multibox" in "".join(blocks(each, "(?:sh|python)"))], ids=lambda page: page.name
)
def test_the_examples_run(page, users_folder, run, command):
    if "out runs/cells" not in page.read_text() and 'out="runs/cells"' not in page.read_text():
        shutil.copytree(run, "runs/cells")
    Path("my.toml").write_text("".join(blocks(page, "toml")))
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    for line in lines:
        if call := re.match(r"(?:torchrun .*-m )?multibox (.*)", line):
            name, *arguments = shlex.split(call[1], comments=True)
            if any(word in line for word in NOT_RUN):
                typer.main.get_command(app).commands[name].make_context(name, arguments)
            else:
                done = command(name, *arguments)
                assert done.status == 0, (line, done.err)
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
