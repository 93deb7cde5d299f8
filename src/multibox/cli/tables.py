"""Results as tables for a terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from multibox.notices import printable

if TYPE_CHECKING:
    from multibox.evaluation.comparison import Difference
    from multibox.evaluation.findings import Review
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
_CAVEATS = {None: "", "too_few": "too few objects to tell", "not_reached": "not reached"}
_FINDINGS_SHOWN = 20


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

    classes = scores.classes.items()
    print_table(["class", "objects", *_SCORES.values()], [row(*each) for each in classes], row("all", scores))
    if any(each.threshold is not None or each.caveat for _, each in classes):
        print()
        rows = [[name, each.threshold, each.precision, each.recall, _CAVEATS[each.caveat]] for name, each in classes]
        print_table(["class", "threshold", "precision", "recall", ""], rows)
    if against := scores.against:
        print(f"\nOn the same {against.pictures:,} pictures:\n")
        header = ["class", "AP", "the other's", "difference", "95% interval", ""]
        print_table(header, [_difference(*each) for each in against.classes.items()], _difference("all", against))


def _difference(name: str, each: "Difference") -> list[object]:
    cells = [name, each.ap, each.against_ap, None if each.difference is None else f"{each.difference:+.4f}"]
    if not each.interval:
        return [*cells, None, "too few pictures"]
    low, high = each.interval
    return [*cells, f"{low:+.3f} to {high:+.3f}", "better" if low > 0 else "worse" if high < 0 else "may be chance"]


def print_review(review: "Review") -> None:
    shown = review.findings[:_FINDINGS_SHOWN]
    for each in shown:
        names = " -> ".join(dict.fromkeys(name for name in (each.label, each.suggested) if name is not None))
        print(
            printable(f"{each.score:.2f} {each.kind:<11} {names}: {each.source} {[round(side) for side in each.box]}")
        )
    print(f"{len(shown)} of {len(review.findings):,} findings, the likeliest first. --out and --json give them all.")
