"""Reading a zip as the folder it holds, unpacked once into the cache."""

import hashlib
import lzma
import os
import shutil
import tempfile
import time
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from multibox.data.options import DataOptions
from multibox.data.pictures import SUFFIXES
from multibox.errors import DataError
from multibox.machine import cache_folder
from multibox.notices import log

_MOST_FILES = 2_000_000
_MOST_GROWTH, _HARMLESS_BYTES = 100, 200e6  # a zip of pictures hardly grows; one that grows more is built to fill disks
_CACHE_BYTES = 20e9
_DAY = 24 * 3600


def is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip" and path.is_file()


def unpacked(path: Path, options: DataOptions) -> Path:
    """A folder that is named after the zip's contents, so that every command finds the same files in one place."""
    encoding = options["encoding"]
    names_encoding = "utf-8" if encoding.lower().startswith("utf") else encoding  # no zip has its names in UTF-16
    try:
        with zipfile.ZipFile(path, metadata_encoding=names_encoding) as archive:
            members = [each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))]
            size = _checked_size(path, members, options["max_label_gigabytes"])
            listing = repr([path.name, *((each.filename, each.CRC, each.file_size) for each in members)])
            home = cache_folder() / "zips" / f"{hashlib.sha256(listing.encode()).hexdigest()[:16]}-{size}"
            if not home.is_dir():
                _unpack(path, archive, members, home, size)
    except UnicodeDecodeError:
        raise DataError(
            f"The file names in {path} are not {names_encoding}. Pass their --encoding, such as gbk."
        ) from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        raise DataError(f"{path} cannot be unpacked: {error}. Download it again, or unpack it yourself.") from error
    except OSError as error:
        raise DataError(
            f"{path} cannot be unpacked in {cache_folder()}: {error}. Set XDG_CACHE_HOME, or unpack it yourself."
        ) from error
    with suppress(OSError):
        os.utime(home)
    return home / path.name  # so that messages about its files name the zip


def _checked_size(path: Path, members: list[zipfile.ZipInfo], max_label_gigabytes: float) -> int:
    """The sizes that a zip declares can be trusted: `zipfile` writes no more than them."""
    for member in members:
        if member.flag_bits & 1:
            raise DataError(f"{path} needs a password. Unpack it yourself, and pass the folder.")
        if member.file_size > max_label_gigabytes * 1e9 and Path(member.filename).suffix.lower() not in SUFFIXES:
            raise DataError(
                f"{member.filename} in {path} has {member.file_size / 1e9:.1f} GB, and the limit for a label file is "
                f"{max_label_gigabytes:g}. --max-label-gigabytes raises it."
            )
    size = sum(member.file_size for member in members)
    if len(members) > _MOST_FILES or size > max(_HARMLESS_BYTES, _MOST_GROWTH * path.stat().st_size):
        raise DataError(
            f"{path} would unpack to {size / 1e9:.1f} GB in {len(members):,} files. The limits are {_MOST_GROWTH} "
            f"times its own size and {_MOST_FILES:,} files. If you trust it, unpack it yourself and pass the folder."
        )
    return size


def _unpack(path: Path, archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], home: Path, size: int) -> None:
    home.parent.mkdir(parents=True, exist_ok=True)
    _make_room(home.parent, size)
    if size > shutil.disk_usage(home.parent).free:
        raise OSError(f"it needs {size / 1e9:.1f} GB, which are not free")
    log.info("Unpacking %s into %s", path, home)
    with tempfile.TemporaryDirectory(suffix=f"-{size}", prefix=".", dir=home.parent) as scratch:
        whole = Path(scratch, "whole")
        (whole / path.name).mkdir(parents=True)
        written: dict[str, int] = {}
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as some Windows tools write them
            # `extract` drops drives and "..", and writes a link as a plain file.
            if written.setdefault(archive.extract(member, whole / path.name), member.CRC) != member.CRC:
                raise DataError(f"{path} holds two different files called {member.filename}. Pack it again.")
        try:
            whole.rename(home)
        except OSError:
            if not home.is_dir():  # or another process was quicker
                raise


def _make_room(cache: Path, size: int) -> None:
    """Remove the longest unused. What was opened within a day may be in a running training, and stays."""
    with suppress(FileNotFoundError):  # another process is at it
        for folder in sorted(cache.glob("*-*[0-9]"), key=os.path.getmtime, reverse=True):
            size += int(folder.name.rpartition("-")[2])
            if size > _CACHE_BYTES and time.time() - folder.stat().st_mtime > _DAY:
                shutil.rmtree(folder, ignore_errors=True)
