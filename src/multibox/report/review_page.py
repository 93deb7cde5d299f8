"""The page and the table that `review --out` writes."""

import csv
import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from multibox.data.dataset import Sample
from multibox.data.formats.writers import as_text_cell
from multibox.data.tones import Levels
from multibox.errors import PictureError
from multibox.evaluation.findings import Finding, Review
from multibox.evaluation.label_errors import KINDS
from multibox.files import write_atomically
from multibox.machine import usable_cores
from multibox.report.pages import DETECTION_COLOUR, LABEL_COLOUR, embed_crop, write_page

_LIKELIEST, _OF_EACH_SORT, _MOST, _CROP_SIDE = 300, 5, 600, 200


def write_review(page: Path, title: str, review: Review, samples: Sequence[Sample], levels: Levels | None) -> None:
    write_atomically(page.with_suffix(".csv"), _table(review.findings))
    by_source = {str(each.path): each for each in samples}
    # Names start below the pictures' common folder, as a shared page should not give the paths to them away.
    depth = len(os.path.commonprefix([Path(each).parent.parts for each in by_source]))  # noqa: RUF071 - whole parts

    def card(ranked: tuple[int, Finding]) -> dict[str, Any]:
        rank, each = ranked
        boxes = {LABEL_COLOUR: each.label is not None and each.box, DETECTION_COLOUR: each.suggested_box}
        try:
            crop = embed_crop(
                by_source[each.source], {c: np.array(b) for c, b in boxes.items() if b}, _CROP_SIDE, levels
            )
        except PictureError:
            crop = ""
        return {"rank": rank, "finding": each, "crop": crop, "file": "/".join(Path(each.source).parts[depth:])}

    with ThreadPoolExecutor(usable_cores()) as pool:
        cards = list(pool.map(card, _shown(review.findings)))
    names = {name for each in cards for name in (each["finding"].label, each["finding"].suggested) if name is not None}
    values = {"kinds": KINDS, "classes": sorted(names), "colours": (LABEL_COLOUR, DETECTION_COLOUR)}
    write_page(
        page, "review.html", title=title, review=review, cards=cards, table=page.with_suffix(".csv").name, **values
    )


def _shown(findings: Sequence[Finding]) -> Iterator[tuple[int, Finding]]:
    """The likeliest, and a few of each class and kind, so that a filter has something to show."""
    counts: Counter[tuple[str, str | None]] = Counter()
    for rank, each in enumerate(findings, 1):
        sort = each.kind, each.label or each.suggested
        if rank <= _LIKELIEST or (counts[sort] < _OF_EACH_SORT and counts.total() < _MOST):
            counts[sort] += 1
            yield rank, each


def _table(findings: Sequence[Finding]) -> bytes:
    text, corners = io.StringIO(), ("x0", "y0", "x1", "y1")
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["source", "kind", "label", "suggested", "score", *corners, *(f"suggested_{c}" for c in corners)])
    for each in findings:
        words = (as_text_cell(word or "") for word in (each.source, each.kind, each.label, each.suggested))
        table.writerow([*words, each.score, *each.box, *(each.suggested_box or [""] * 4)])
    return text.getvalue().encode(errors="replace")
