"""Doubts about labels, by name."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from multibox.data.dataset import Sample
from multibox.evaluation.label_errors import KINDS, MISSING, NO_LABEL, SPURIOUS, Doubts

Box = tuple[float, ...]


class Finding(msgspec.Struct, frozen=True, gc=False):
    source: str
    kind: str
    box: Box  # the label's, or the detection's where the label is missing
    label: str | None
    suggested: str | None
    score: float  # roughly the chance that the label is wrong
    suggested_box: Box | None


class Review(msgspec.Struct, frozen=True):
    findings: list[Finding]  # the likeliest first
    pictures: int
    unreadable: int  # pictures left out because they are damaged

    @staticmethod
    def of(doubts: Doubts, samples: Sequence[Sample], classes: Sequence[str], unreadable: int) -> "Review":
        names = dict(enumerate(classes)) | {NO_LABEL: None}
        findings = []
        for picture, kind, label, label_box, suggested, detected_box, score in zip(*doubts[:7], strict=True):
            box, detected = (tuple(np.round(each, 2).tolist()) for each in (label_box, detected_box))
            findings.append(
                Finding(
                    str(samples[picture].path),
                    KINDS[kind],
                    detected if kind == MISSING else box,
                    names[label],
                    names[suggested],
                    round(float(score), 5),
                    None if kind == SPURIOUS else detected,
                )
            )
        return Review(findings, len(samples), unreadable)

    def to_dict(self) -> dict[str, Any]:
        return msgspec.to_builtins(self)
