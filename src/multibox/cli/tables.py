"""Results as tables for a terminal."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from multibox.notices import printable

if TYPE_CHECKING:
    from multibox.evaluation.scores import Scores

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
    table = Table(box=box.SIMPLE, show_edge=False, collapse_padding=True, pad_edge=False, show_footer=bool(total))
    for index, title in enumerate(header):
        footer = _text(total[index]) if total else ""
        table.add_column(_text(title), footer, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    console = Console()
    if not console.is_terminal:
        console.width = 200
    console.print(table)


def _text(value: object) -> Text:
    """Never markup, whatever a class is called."""
    if isinstance(value, int):
        return Text(f"{value:,}")
    return Text("-" if value is None else f"{value:.4f}" if isinstance(value, float) else printable(str(value)))


def print_scores(scores: "Scores") -> None:
    def row(name: str, each: object) -> list[object]:
        return [name, *(getattr(each, key) for key in ("objects", *_SCORES))]

    rows = [row(name, each) for name, each in scores.classes.items()]
    print_table(["class", "objects", *_SCORES.values()], rows, row("all", scores))
