"""The options of everything that reads a data set. The API and the command line both take them from here."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast, get_args, get_origin, get_type_hints

from multibox.errors import UsageError, refuse_unknown_keywords
from multibox.files import StrPath

MAX_MEGAPIXELS = 200.0


class About(NamedTuple):
    help: str
    default: Any = None
    metavar: str | None = None


class DataOptions(TypedDict, total=False):
    images: Annotated[StrPath | None, About("Where the pictures are, if they cannot be found.", metavar="DIR")]
    format: Annotated[str | None, About("Read only labels of this format.")]
    encoding: Annotated[str, About("The encoding of label files and lists, such as gbk or utf-16.", "utf-8", "NAME")]
    yolo_columns: Annotated[
        Literal["auto", "box", "polygon", "degrees", "radians"],
        About("What long YOLO rows hold: a box and extras, a polygon, or a box and its angle.", "auto"),
    ]
    class_attribute: Annotated[str | None, About("The VIA region attribute that holds the class.", metavar="NAME")]
    classes: Annotated[Sequence[str], About("Keep only these classes, named as after --rename.", (), "A,B")]
    rename: Annotated[Mapping[str, str], About("Rename or merge classes.", {}, "OLD=NEW")]
    unlabelled: Annotated[
        Literal["auto", "background", "skip"], About("What a picture without a label file is taken for.", "auto")
    ]
    max_megapixels: Annotated[float, About("Refuse larger pictures.", MAX_MEGAPIXELS)]
    max_label_gigabytes: Annotated[float, About("Refuse larger label files.", 2.0)]


DECLARED: dict[str, tuple[Any, About]] = {
    name: get_args(hint) for name, hint in get_type_hints(DataOptions, include_extras=True).items()
}


def with_defaults(options: DataOptions) -> DataOptions:
    """Every option, checked. None stands for the default."""
    refuse_unknown_keywords(options, DECLARED)
    complete = {}
    for name, (kind, about) in DECLARED.items():
        complete[name] = value = about.default if options.get(name) is None else options.get(name)
        if get_origin(kind) is Literal and value not in get_args(kind):
            raise UsageError(f"{name} cannot be {value!r}. Choose one of: {', '.join(get_args(kind))}.")
    try:
        "".encode(str(complete["encoding"]))
    except (LookupError, ValueError):
        raise UsageError(f"There is no encoding called {options['encoding']!r}. Try gbk, cp1252 or utf-16.") from None
    return cast(DataOptions, complete)
