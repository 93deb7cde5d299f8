"""Bytes to text, XML and JSON. Every failure is an `UnreadableError` that says where."""

import codecs
import json
from collections.abc import Iterator, Sequence
from math import cos, isfinite, nan, radians, sin
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from lxml import etree

from multibox.errors import DataError

T = TypeVar("T")
JsonTop = dict[str, msgspec.Raw] | list[msgspec.Raw]
NO_BOX = (nan,) * 4


class UnreadableError(DataError):
    """A label file is damaged. Others beside it may be fine."""


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UnreadableError(f"{path} cannot be opened: {error.strerror}.") from error


def read_text(path: Path, encoding: str = "utf-8") -> str:
    try:
        return read_bytes(path).decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        raise UnreadableError(f"{path} is not UTF-8 text (see byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: Path, encoding: str = "utf-8") -> list[tuple[int, str]]:
    """The lines that hold anything, each with its number."""
    lines = enumerate(read_text(path, encoding).splitlines(), 1)
    return [(number, line.strip()) for number, line in lines if line.strip()]


def read_xml(path: Path) -> Any:
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    try:
        return etree.fromstring(read_bytes(path).lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise UnreadableError(f"{path} is not well-formed XML: {error.msg}.") from error


def tag(element: Any) -> str:
    return str(element.tag).rpartition("}")[2].lower()


def children(element: Any, name: str) -> Iterator[Any]:
    return (child for child in element if tag(child) == name)


def child_texts(element: Any) -> dict[str, str]:
    return {tag(child): (child.text or "").strip() for child in element}


def read_json(path: Path) -> JsonTop:
    """The top level only; each format decodes just the parts it needs, with `decode`."""
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(content, type=JsonTop)
    except (ValueError, RecursionError):
        pass
    # Python writes NaN, which is not JSON. Its own parser reads that, and gives line numbers for true damage.
    try:
        return msgspec.json.decode(msgspec.json.encode(json.loads(read_text(path))), type=JsonTop)
    except (ValueError, RecursionError) as error:
        raise UnreadableError(f"{path} is not valid JSON: {error}.") from error


def decode(part: msgspec.Raw, shape: type[T], path: Path, what: str) -> T:
    try:
        return msgspec.json.decode(part, type=shape, strict=False)
    except ValueError as error:
        raise UnreadableError(f"{path} has unexpected {what}: {error}.") from error


def number(text: str | None) -> float:
    """A number with a decimal point or comma; NaN for anything else, which the checks then report."""
    try:
        return float((text or "").replace(",", "."))
    except ValueError:
        return nan


def is_yes(text: str) -> bool:
    return text.lower() in ("1", "1.0", "true", "yes")


def enclose(xs: Sequence[float], ys: Sequence[float]) -> tuple[float, ...]:
    """The box around some points."""
    if not xs or len(xs) != len(ys) or not isfinite(sum(xs) + sum(ys)):
        return NO_BOX
    return min(xs), min(ys), max(xs), max(ys)


def enclose_turned(xyxy: Sequence[float], degrees: float, pivot: tuple[float, float]) -> tuple[float, ...]:
    """The box around a rectangle turned clockwise about `pivot`."""
    if not isfinite(degrees):
        return NO_BOX
    c, s = cos(radians(degrees)), sin(radians(degrees))
    corners = [(x - pivot[0], y - pivot[1]) for x in xyxy[::2] for y in xyxy[1::2]]
    return enclose([pivot[0] + x * c - y * s for x, y in corners], [pivot[1] + x * s + y * c for x, y in corners])
