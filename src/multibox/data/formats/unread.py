"""Naming label files in formats that are not read, so that none is passed over in silence."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from multibox.data.dataset import Problem
from multibox.data.formats.label_file import LabelFile, first_lines, may_be_text_labels

_BY_SUFFIX = {
    **dict.fromkeys([".tfrecord", ".tfrecords", ".record"], "TFRecord"),
    ".parquet": "Parquet",
    ".arrow": "Arrow",
    ".geojson": "GeoJSON",
    ".manifest": "SageMaker Ground Truth",
    ".ndjson": "NDJSON",
    ".odgt": "CrowdHuman",
    ".vott": "VoTT",
}
# Files of these kinds hold all sorts of things, so their names must speak of labels.
_BY_SUFFIX_AND_NAME = {**dict.fromkeys([".xlsx", ".xls", ".ods"], "spreadsheet"), ".mat": "MATLAB", ".pkl": "pickle"}
_LABEL_NAME = re.compile(r"label|anno|box|truth|\bgt", re.IGNORECASE)
_BY_CONTENT = {
    "Supervisely": '"classTitle"',
    "BDD100K": '"box2d"',
    "Cityscapes": '"imgHeight"',
    "VoTT": '"boundingBox".*"points"',
    "Datumaro": '"label_id"|"dm_format_version"',
    "Labelbox": '"data_row"|"Labeled Data"',
    "VIA 3": '"vid_list"|spatial_coordinates',
    "COCO panoptic": '"segments_info"',
    "COCO results": r'\A\s*\[(?=.*"score")(?=.*"category_id")',
    "Label Studio CSV": '""original_width""',
    "dlib": "<box top=",
}
_BOX_WORDS = re.compile(
    r"""(?<![a-z])(b(nd|ounding)?[-_ ]?box|x_?min|polygon|all_points_x)|["<'](box(es|2d)?|rects?|points)["'>]""",
    re.IGNORECASE,
)
_LABEL_WORDS = re.compile(r'annotation|"(shapes|images|regions|objects)"|region_shape|rectanglelabels', re.IGNORECASE)
_NUMBER = r"-?(\d+(\.\d+)?|\.\d+)(e[-+]?\d+)?"
_BY_ROW = {
    "DOTA": rf"({_NUMBER} +){{8}}[a-z][\w-]*( +\d)?",
    "VisDrone": r"(-?\d+,){4}[01],\d+,\d,\d,?",
    "MOT": rf"\d+, ?-?\d+(, ?(?!0\.\d){_NUMBER}){{4}}(, ?{_NUMBER}){{3,4}}",
    "ICDAR": r"(\d+,){8}[^\d,].*",
    "Keras YOLO": rf".+\.(jpe?g|png|bmp)( +({_NUMBER},){{4}}\d+)+",
}
_ROWS = {title: re.compile(pattern, re.IGNORECASE) for title, pattern in _BY_ROW.items()}
_ROW_OF_NUMBERS = re.compile(rf"(?<![\w.]){_NUMBER}([\s,;]+{_NUMBER}){{3}}")


def by_suffix(files: Iterable[Path]) -> list[Problem]:
    found = defaultdict(list)
    for path in files:
        suffix = path.suffix.lower()
        if suffix in _BY_SUFFIX or (suffix in _BY_SUFFIX_AND_NAME and _LABEL_NAME.search("/".join(path.parts[-2:]))):
            found[(_BY_SUFFIX | _BY_SUFFIX_AND_NAME)[suffix], path.parent].append(path)
    return [problem(title, paths) for (title, _), paths in found.items()]


def format_of(file: LabelFile) -> str | None:
    """For a file that no reader knows: its format, "other" if it has boxes all the same, or None if it has none."""
    if file.path.suffix.lower() == ".txt":
        lines = first_lines(file.path) if may_be_text_labels(file.path) else []
        has_boxes = "calib" not in file.folder.name and _most(_ROW_OF_NUMBERS.search, lines)
        return format_of_rows(lines) or ("other" if has_boxes else None)
    named = (title for title, pattern in _BY_CONTENT.items() if re.search(pattern, file.glimpse[:8000], re.DOTALL))
    return next(named, "other" if _BOX_WORDS.search(file.glimpse) else None)


def format_of_rows(lines: Sequence[str]) -> str | None:
    return next((title for title, row in _ROWS.items() if _most(row.fullmatch, lines)), None)


def _most(test: Callable[[str], object], lines: Sequence[str]) -> bool:
    """A third will do, as some formats begin each file with two lines of header."""
    return 3 * sum(bool(test(line[:1000])) for line in lines) >= len(lines) > 0


def resembles_labels(file: LabelFile) -> bool:
    """Whether a file that cannot be decoded is worth stopping for. A note beside the labels is not."""
    if file.path.suffix.lower() == ".txt":
        return not file.glimpse.strip() or _most(_ROW_OF_NUMBERS.search, first_lines(file.path))
    is_table = file.path.suffix.lower() in (".csv", ".tsv")  # which is decoded only once its header is known
    return is_table or bool(_LABEL_WORDS.search(file.glimpse) or _BOX_WORDS.search(file.glimpse))


def problem(title: str, paths: Sequence[Path]) -> Problem:
    more = f", like {len(paths) - 1} more beside it," if len(paths) > 1 else ""
    which = "" if title == "other" else f" ({title})"
    message = f"{paths[0]}{more} is in a label format that is not read{which}. Export it as COCO, VOC or YOLO."
    return Problem(str(paths[0]), "unread_format", message)
