import re
from pathlib import Path

import numpy as np
import pytest
from conftest import QUICK
from lxml import html

import multibox
from multibox.data.dataset import Mark
from multibox.evaluation.mistakes import find_mistakes
from multibox.evaluation.tables import Results, Truth

CAT, DOG = 0, 1


def square(x, side=10):
    return [x, 0, x + side, side]


def test_mistakes_on_worked_numbers():
    objects = [(CAT, square(0)), (CAT, square(20)), (DOG, square(40, 15)), (DOG, square(60)), (DOG, square(80))]
    labels, boxes = map(np.array, zip(*objects, strict=True))
    marks = np.array([Mark.PLAIN] * 4 + [Mark.DIFFICULT])
    truth = Truth(np.zeros(5, int), labels, boxes, marks, np.array([100, 100, 225, 100, 100]))
    detections = [
        (CAT, square(0), 0.9),  # right
        (CAT, square(1), 0.6),  # a second box on that cat
        (DOG, square(20), 0.8),  # a cat
        (CAT, square(20), 0.3),  # right, but under the threshold
        (DOG, square(60), 0.7),  # right
        (DOG, square(80), 0.9),  # on a difficult object
        (DOG, square(200), 0.95),  # on nothing
        (CAT, square(300), 0.1),
    ]
    results = Results(np.zeros(8, int), *map(np.array, zip(*detections, strict=True)))
    confusion, misses, false_alarms = find_mistakes(truth, results, np.full(2, 0.5), [DOG, CAT], most=5)
    assert confusion.tolist() == [[1, 1, 0], [0, 1, 1], [1, 1, 0]]
    assert [each[2:] for each in misses] == [(DOG, 0, -1), (CAT, 0.3, DOG)]
    assert [each[2:] for each in false_alarms] == [(DOG, 0.95, -1), (DOG, 0.8, CAT), (CAT, 0.6, CAT)]
    cats_first = find_mistakes(truth, results, np.array([0.2, 0.5]), [CAT, DOG], most=5)
    assert [each[2:] for each in cats_first.false_alarms] == [(CAT, 0.6, CAT), (DOG, 0.95, -1), (DOG, 0.8, -1)]

    nothing = find_mistakes(truth, results.where(np.zeros(8, bool)), np.full(2, 0.5), [DOG, CAT], 1)
    assert (nothing.confusion[:, -1].tolist(), len(nothing.misses), nothing.false_alarms) == ([2, 2, 0], 1, [])


def test_a_runs_report_is_whole_and_self_contained(run):
    text = (run / "report.html").read_text()
    page = html.fromstring(text)
    assert [each.text for each in page.findall(".//h2")] == [
        *("Training", "Scores by class", "Scores by object size", "Precision and recall"),
        *("Confusion matrix", "Worst misses", "Worst false alarms"),
    ]
    assert all(link.startswith("data:image/") for _, _, link, _ in page.iterlinks())
    assert str(run.parent) not in text
    last_ap = float((run / "metrics.csv").read_text().split(",")[-2])
    assert float(re.search(r"AP ([\d.]+)", text)[1]) == pytest.approx(last_ap, abs=6e-4)


def test_eval_writes_the_page_and_names_stay_text(run, shapes, tmp_path, command):
    arguments = "eval", run, shapes, "--out", tmp_path, "--rename", "star=<b>x</b> $\\frac$", "--json"
    scores = command(*arguments).json
    page = html.fromstring((tmp_path / "report.html").read_text())
    assert "x" not in [each.text for each in page.iter("b")]
    rows = {
        row[0].text_content(): [int(cell.text or 0) for cell in row[1:]] for row in page.find_class("matrix")[0][1:]
    }
    assert {name: sum(rows[name]) for name in scores["classes"]} == {
        name: each["objects"] for name, each in scores["classes"].items()
    }
    assert rows["<b>x</b> $\\frac$"][-1] > 0
    assert command(*arguments).status == 2
    assert command(*arguments, "--overwrite").status == 0


def test_a_run_without_validation_reports_its_losses(few_shapes, tmp_path, without_export):
    multibox.train(few_shapes, tmp_path, val_split="none", **QUICK)
    page = html.fromstring(Path(tmp_path, "report.html").read_text())
    assert len(page.findall(".//img")) == 1
    assert "no validation" in page.text_content()
