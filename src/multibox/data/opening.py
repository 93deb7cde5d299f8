"""Reading a data set for a job, and telling the user what was found."""

from collections.abc import Sequence

from multibox.data.audit import summarise
from multibox.data.dataset import Dataset
from multibox.data.loading import load_dataset
from multibox.data.options import DataOptions
from multibox.errors import DataError
from multibox.files import StrPath, absolute, path_list
from multibox.notices import log

Data = StrPath | Sequence[StrPath]


def data_title(data: Data) -> str:
    """The names of the folders or files, without the paths to them, which a shared page should not give away."""
    return ", ".join(absolute(each).name for each in path_list(data))


def open_dataset(
    data: Data, options: DataOptions, *, labels_only: bool = False, inherited: Sequence[str] = ()
) -> Dataset:
    dataset = load_dataset(data, options, labels_only=labels_only, inherited=inherited)
    for problem in dataset.problems:
        if problem.kind == "no_pictures":
            raise DataError(f"{problem}.")
    splits = ", ".join(f"{name} {len(samples)}" for name, samples in dataset.splits.items())
    log.info("Found %s labels. Classes: %d. Pictures: %s.", dataset.format, len(dataset.classes), splits)
    for note in dataset.notes:
        log.info("  %s", note)
    for line in summarise(dataset.problems):
        log.warning("  %s", line)
    return dataset
