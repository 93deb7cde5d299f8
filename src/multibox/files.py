"""Writing files without ever losing one."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from multibox.errors import UsageError

StrPath = str | os.PathLike[str]
REPORT_FILE, LABELS_FILE = "report.html", "labels.txt"


def path_list(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def absolute(path: StrPath) -> Path:
    """One spelling for a path, with links left as they are."""
    return Path(os.path.normpath(Path(path).expanduser().absolute()))


@contextmanager
def naming_file(path: Path) -> Iterator[Path]:
    """The system's error for a full disk does not say which file met it."""
    try:
        yield path
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def write_atomically(path: Path, content: bytes) -> None:
    """Replace `path` whole or not at all, even if the process dies or the disk fills."""
    write_together({path: content})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Likewise for files that belong together: all are written before any is replaced, and old never meets new."""
    partials = {path: path.with_name(f".{path.name}.partial") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with naming_file(path), partials[path].open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        for path in list(contents)[1:]:
            path.unlink(missing_ok=True)
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            partial.unlink(missing_ok=True)


def page_to_write(out: StrPath | None, name: str, overwrite: bool) -> Path | None:
    """`out` itself if it names an HTML file, or else the file `name` in that folder."""
    if out is None:
        return None
    path = Path(out).expanduser()
    page = path if path.suffix.lower() in (".html", ".htm") else path / name
    refuse_existing([page], overwrite)
    return page


def refuse_existing(paths: Iterable[Path], overwrite: bool, option: str = "--out") -> None:
    """Stop before any work is done if it would replace a file the user did not ask to replace."""
    taken = None if overwrite else next((path for path in paths if path.exists()), None)
    if taken:
        raise UsageError(f"{taken} already exists. Choose another {option}, or pass --overwrite to replace it.")
