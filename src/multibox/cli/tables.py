"""Results as tables for a terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from multibox.notices import printable

if TYPE_CHECKING:
    from multibox.evaluation.scores import Scores
    from multibox.workflows.check import CheckReport
    from multibox.workflows.explain import Explanation

_SCORES = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "small",
    "ap_medium": "medium",
    "ap_large": "large",
    "voc07": "VOC07",
    "voc12": "VOC12",
}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], total: Sequence[object] = ()) -> None:
    from rich import box  # here, as `predict` prints no table and should start quickly
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE, show_edge=False, collapse_padding=True, pad_edge=False, show_footer=bool(total))
    for index, title in enumerate(header):
        footer = Text(_text(total[index])) if total else ""
        table.add_column(Text(_text(title)), footer, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_text(cell)) for cell in row))  # never markup, whatever a class is called
    console = Console()
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def _text(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else f"{value:.4f}" if isinstance(value, float) else printable(str(value))


def print_check(report: "CheckReport") -> None:
    splits = report.splits.values()
    print(f"Format: {report.format}\n")
    rows = [["pictures", *(each.images for each in splits)], ["without objects", *(each.empty for each in splits)]]
    rows += [[f"  {name}", *(each.classes[name] for each in splits)] for name in report.classes]
    print_table(["", *report.splits], rows, ["boxes", *(each.boxes for each in splits)])
    for remark in filter(None, [report.objects or "There are no usable boxes.", report.near_copies, *report.notes]):
        print(printable(f"\n{remark}"))
    print(f"\nProblems: {len(report.problems) or 'none'}")
    for problem in sorted(report.problems, key=lambda problem: problem.kind):
        print(printable(f"  [{problem.kind}] {problem}"))


def print_explanation(model: "Explanation") -> None:
    width, height = model.input_size
    print(f"{model.preset} on {model.backbone}, {width}x{height}, {len(model.classes)} classes\n")
    header = ["map", "channels", "boxes a cell", "default boxes", "predictor channels", "head parameters"]
    rows = [
        [f"{m.size[0]}x{m.size[1]}", m.channels, m.boxes_per_cell, m.default_boxes, m.predictor_channels, m.parameters]
        for m in model.maps
    ]
    print_table(header, rows, ["all", "", "", model.default_boxes, "", sum(each.parameters for each in model.maps)])
    print(f"\n{model.parameters:,} parameters in all.")


def print_scores(scores: "Scores") -> None:
    def row(name: str, each: object) -> list[object]:
        return [name, *(getattr(each, key) for key in ("objects", *_SCORES))]

    rows = [row(name, each) for name, each in scores.classes.items()]
    print_table(["class", "objects", *_SCORES.values()], rows, row("all", scores))
