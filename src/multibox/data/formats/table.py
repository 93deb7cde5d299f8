"""CSV: one row for each box, in TensorFlow's, Open Images' or any other order of named columns."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from math import isfinite
from pathlib import Path

from multibox.data.dataset import Mark
from multibox.data.formats.label_file import LabelFile
from multibox.data.formats.syntax import UnreadableError, glimpse, is_yes, number, numbers, read_text
from multibox.data.labels import Entry, Labels
from multibox.data.split_names import exact_split

_SEPARATORS = ",;\t|"
HEADER_WITHIN = 30
# Column names, with only their letters and digits, likeliest first.
_COLUMNS = {
    "file": "filename imagename imagepath filepath imagefile file image imageid img path frame",
    "class": "classname labelname class label categoryname category name classid",
    "x0": "xmin x1 left xtl bboxx",
    "y0": "ymin y1 top ytl bboxy",
    "x1": "xmax x2 right xbr",
    "y1": "ymax y2 bottom ybr",
    "box_width": "bboxwidth boxwidth bboxw w",
    "box_height": "bboxheight boxheight bboxh h",
    "width": "imagewidth imgwidth width",
    "height": "imageheight imgheight height",
    "crowd": "isgroupof iscrowd",
    "difficult": "difficult",
    "split": "split set subset",
}
_NUMERIC = ("x0", "y0", "x1", "y1", "box_width", "box_height", "width", "height")
_WITHOUT_HEADER = {"file": 0, "x0": 1, "y0": 2, "x1": 3, "y1": 4, "class": 5}  # keras-retinanet's
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

Row = dict[str, str]


def recognises(file: LabelFile) -> bool:
    return _table(file.glimpse, file.path) is not None


def read(file: LabelFile, labels: Labels) -> None:
    if (table := _table(file.text, file.path)) is None:
        raise UnreadableError(f"{file.path} has no header when read as {file.encoding}. Check --encoding.")
    separator, rows = table
    plain = _number_cleaner(rows, separator, file.path)
    labels.place_word = "line"
    names = _open_images_names(file) if any(row["class"].startswith("/") for _, row in rows) else {}
    owners: dict[str, int] = {}
    for line, row in rows:
        picture, name = _unguard(row["file"]), _unguard(row["class"])
        cells = [row[key] for key in ("x0", "y0", *(("x1", "y1") if "x1" in row else ("box_width", "box_height")))]
        box = numbers(plain(cell) or "nan" for cell in cells)  # pandas writes NaN as an empty cell
        if not picture or (picture not in owners and box is None and not any(map(isfinite, map(number, cells)))):
            labels.report(file.path, "bad_row", f"line {line} does not fit the columns; skipped")
            continue
        if picture not in owners:
            size = number(plain(row.get("width", ""))), number(plain(row.get("height", "")))
            split = exact_split(row.get("split", ""))
            owners[picture] = labels.add_picture(Entry((picture,), file.path, size, split=split))
        if box is None or "surplus" in row:
            labels.leave_out(owners[picture], line, "bad_row", "does not fit the columns")
        elif name or any(cells):  # a row with only a file name declares a picture without objects
            if "x1" not in row:
                box[2:] = box[0] + box[2], box[1] + box[3]
            labels.add_box(owners[picture], names.get(name, name), box, line, _mark(row))
    finite = [abs(each) for each in labels.corners if isfinite(each)]
    labels.in_fractions = sum(each <= 1.001 for each in finite) > 0.75 * len(finite)


def readings(text: str, path: Path) -> Iterator[tuple[str, Iterator[tuple[int, list[str]]]]]:
    """For each separator that a table may have, the rows that hold anything, with their line numbers."""

    def rows(separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            yield from ((reader.line_num, cells) for cells in reader if any(cell.strip() for cell in cells))
        except csv.Error as error:
            raise UnreadableError(f"{path} is not a readable table: {error}.") from error

    return ((separator, rows(separator)) for separator in _SEPARATORS)


def plain_names(header: list[str]) -> list[str]:
    return [re.sub("[^a-z0-9]", "", cell.lower()) for cell in header]


def _table(text: str, path: Path) -> tuple[str, list[tuple[int, Row]]] | None:
    for separator, lines in readings(text, path):
        top = list(islice(lines, HEADER_WITHIN))
        for at, (_, header) in enumerate(top):
            if columns := _columns(header, path):
                body = [each for each in (*top[at + 1 :], *lines) if each[1] != header]
                return separator, [(line, _row(cells, columns, len(header))) for line, cells in body]
        if any(len(cells) == 6 and "." in cells[0] and _is_headless_row(cells) for _, cells in top[:3]):
            return separator, [(line, _row(cells, _WITHOUT_HEADER, 6)) for line, cells in (*top, *lines)]
    return None


def _is_headless_row(cells: list[str]) -> bool:
    return [isfinite(number(cell)) for cell in cells] == [False, True, True, True, True, False]


def _columns(header: list[str], path: Path) -> dict[str, int] | None:
    plain = plain_names(header)
    found = {}
    for role, names in _COLUMNS.items():
        if name := next((name for name in names.split() if name in plain), None):
            found[role] = plain.index(name)
            if plain.count(name) > 1:
                raise UnreadableError(f"{path} has two columns called {header[found[role]]!r}. Remove or rename one.")
    if "x0" not in found and "y0" not in found:
        if {"x", "y"} <= set(plain) and {"file", "class"} <= set(found):
            raise UnreadableError(
                f"{path}: x and y may be a box's corner or its centre. Name the columns xmin, ymin, xmax, ymax, "
                "or bbox_x, bbox_y, bbox_width, bbox_height."
            )
        return None
    extent = ("box_width", "box_height") if "box_width" in found and "x1" not in found else ("x1", "y1")
    if missing := [role for role in ("file", "class", "x0", "y0", *extent) if role not in found]:
        wanted = ", ".join(_COLUMNS[role].split()[0] for role in missing)
        raise UnreadableError(f"{path} looks like a table of boxes, but has no column for: {wanted}.")
    return found


def _row(cells: list[str], columns: dict[str, int], width: int) -> Row:
    row = {role: cells[at].strip() if at < len(cells) else "" for role, at in columns.items()}
    if any(cell.strip() for cell in cells[width:]):  # an unquoted comma has shifted the cells
        row["surplus"] = ""
    return row


def _number_cleaner(rows: Iterable[tuple[int, Row]], separator: str, path: Path) -> Callable[[str], str]:
    """Decide from the whole table whether a point or a comma groups thousands, as in 1,234."""
    decimal: set[str] = set()
    doubtful: dict[str, tuple[int, str]] = {}
    for line, row in rows:
        for text in (row.get(key, "") for key in _NUMERIC):
            if match := re.fullmatch(r"-?(.*)([.,])(\d+)", text):
                if re.fullmatch(r"[1-9]\d?", match[1]) and len(match[3]) == 3:
                    doubtful.setdefault(match[2], (line, text))
                else:
                    decimal.add(match[2])
    if not decimal and separator == ",":
        decimal = {"."} & set(doubtful)
    if doubtful and not decimal:
        line, text = next(iter(doubtful.values()))
        raise UnreadableError(
            f"{path}, line {line}: {text} may have three decimals or be in the thousands. "
            "Save the table without thousands separators."
        )
    grouping = str.maketrans("", "", " \u00a0\u202f'" + ("".join({".", ","} - decimal) if decimal else ""))
    return lambda text: text.translate(grouping)


def _mark(row: Row) -> Mark:
    for role, mark in (("crowd", Mark.CROWD), ("difficult", Mark.DIFFICULT)):
        if is_yes(row.get(role, "")):
            return mark
    return Mark.PLAIN


def _unguard(text: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return text[1:] if text.startswith("'") and text[1:].startswith(FORMULA_STARTS) else text


def _open_images_names(file: LabelFile) -> dict[str, str]:
    """Open Images writes codes such as /m/01yrx, and keeps their names in a table of its own. The nearest counts."""
    folders = [folder for above in file.path.parents[:2] for folder in (above, above / "metadata")]
    tables = [path for folder in reversed(folders) for path in sorted(folder.glob("[!.]*.csv")) if "class" in path.name]
    return {
        cells[0].strip(): cells[1].strip()
        for path in tables
        if re.search(r'^"?/\w/', glimpse(path), re.MULTILINE)
        for _, rows in readings(read_text(path, file.encoding), path)
        for _, cells in rows
        if len(cells) == 2
    }
