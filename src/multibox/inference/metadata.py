"""What a model's files say about themselves, read without the libraries that load them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import IO

from multibox.errors import ModelError
from multibox.spec import EXPERIENCE_KEY, METADATA_KEY, WEIGHTS_KEY, Experience, experience_from_json, spec_from_json

_METADATA_PROPS = 14  # the field of ONNX's ModelProto
_LARGEST_HEADER = 10**8


def refuse_mixed_pair(weights: Path, graph: Path) -> None:
    """Files from before format version 3 have no digest, and are compared by their descriptions."""
    ours, theirs = _weights_metadata(weights), _graph_metadata(graph)
    if METADATA_KEY not in ours or METADATA_KEY not in theirs:
        return  # whatever opens that file says what is wrong with it
    first, second = spec_from_json(ours[METADATA_KEY], weights), spec_from_json(theirs[METADATA_KEY], graph)
    same = (first.classes, first.selection, first.network) == (second.classes, second.selection, second.network)
    if WEIGHTS_KEY in ours and WEIGHTS_KEY in theirs:
        same = same and ours[WEIGHTS_KEY] == theirs[WEIGHTS_KEY]
    if not same or first.default_boxes.shapes != second.default_boxes.shapes:
        raise ModelError(
            f"{weights} and {graph} are different models. Name the file that you mean, or remove the other."
        )


def read_experience(weights: Path) -> Experience | None:
    return experience_from_json(_weights_metadata(weights).get(EXPERIENCE_KEY), weights)


def _weights_metadata(path: Path) -> dict[str, str]:
    with path.open("rb") as file, suppress(ValueError, LookupError, TypeError):
        length = int.from_bytes(file.read(8), "little")
        return dict(json.loads(file.read(length * (length < _LARGEST_HEADER)))["__metadata__"])
    return {}


def _graph_metadata(path: Path) -> dict[str, str]:
    with path.open("rb") as file, suppress(ValueError, LookupError, OverflowError):
        entries = [dict(_fields(BytesIO(entry), 1, 2)) for _, entry in _fields(file, _METADATA_PROPS)]
        return {entry[1].decode(): entry[2].decode() for entry in entries}
    return {}


def _fields(message: IO[bytes], *wanted: int) -> Iterator[tuple[int, bytes]]:
    """The wanted strings and submessages of a protocol buffer. The others, such as the weights, are never read."""
    while tag := _varint(message):
        value = _varint(message)
        if tag & 7 != 0 and tag >> 3 in wanted:
            yield tag >> 3, message.read(min(value, _LARGEST_HEADER))
        elif tag & 7 == 2:
            message.seek(value, 1)
        elif tag & 7 != 0:
            raise ValueError("A model's top level holds only whole numbers and lengths.")


def _varint(message: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 63, 7):
        byte = int.from_bytes(message.read(1))
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
