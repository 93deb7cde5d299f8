"""A run's folder. Nothing else writes there."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from multibox.errors import UsageError
from multibox.exchange import onnx_export
from multibox.files import REPORT_FILE, naming_file, refuse_existing, write_atomically
from multibox.inference.loading import GRAPH_FILE, WEIGHTS_FILE, model_files
from multibox.network.ssd import SSD
from multibox.network.storage import load_weights, save_weights
from multibox.notices import log
from multibox.runs.checkpoints import Checkpoint
from multibox.training.history import EpochRow

CHECKPOINT_FILE, METRICS_FILE, CONFIG_FILE = "checkpoint.safetensors", "metrics.csv", "config.toml"
REJECTED_FILE = "rejected.safetensors"
_RESULTS = (WEIGHTS_FILE, GRAPH_FILE, METRICS_FILE, CONFIG_FILE, REPORT_FILE, REJECTED_FILE)
_RUN_FILES = (*_RESULTS, CHECKPOINT_FILE)
_REPLACEMENT, _LOCK_FILE = "replacement", ".training"


def load_network(path: Path) -> SSD:
    """The model that predicting would use. Only a run that never saved one is read from its checkpoint."""
    if (path / CHECKPOINT_FILE).exists() and not any((path / name).exists() for name in (WEIGHTS_FILE, GRAPH_FILE)):
        return Checkpoint.load(path / CHECKPOINT_FILE).ema_model()
    weights, _ = model_files(path)
    if not weights:
        raise UsageError(f"{path} is only an ONNX graph. This needs the run's {WEIGHTS_FILE}.")
    return load_weights(weights)


class RunFolder:
    """A run that replaces another works in a subfolder, and moves up only when it has finished."""

    def __init__(self, path: Path, workplace: Path, resumes: bool) -> None:
        self.path, self.workplace, self.resumes = path, workplace, resumes

    @classmethod
    @contextmanager
    def claimed(cls, path: Path, *, resume: bool, overwrite: bool, restarted: bool) -> Iterator["RunFolder"]:
        """The folder, for this run alone. A job that was `restarted` goes on with its checkpoint unasked."""
        if path.exists() and not path.is_dir():
            raise UsageError(f"--out {path} is a file. A run needs a folder.")
        if resume and overwrite:
            raise UsageError("--resume goes on with a run and --overwrite replaces it. Give one of the two.")
        with _locked(path):
            unfinished = next((each for each in (path / _REPLACEMENT, path) if (each / CHECKPOINT_FILE).exists()), None)
            if unfinished and (resume or restarted):
                yield cls(path, unfinished, resumes=True)
                return
            if resume and (path / WEIGHTS_FILE).exists():
                raise UsageError(
                    f"The run in {path} is finished. To train it further, use --from {path} and a new --out."
                )
            if unfinished and not overwrite:
                raise UsageError(f"{path} holds an unfinished run. Pass --resume to go on with it, or --overwrite.")
            refuse_existing((path / name for name in _RUN_FILES), overwrite)
            if resume:
                log.info("%s holds no checkpoint yet, so the run starts from the beginning.", path)
            replaces = unfinished or any((path / name).exists() for name in _RUN_FILES)
            yield cls(path, path / _REPLACEMENT if replaces else path, resumes=False)

    def load_checkpoint(self) -> Checkpoint:
        return Checkpoint.load(self.workplace / CHECKPOINT_FILE)

    def begin(self, checkpoint: Checkpoint, config: str) -> None:
        for name in () if self.resumes else _RESULTS:  # of an earlier replacement that never finished
            (self.workplace / name).unlink(missing_ok=True)
        self.save_checkpoint(checkpoint)
        write_atomically(self.workplace / CONFIG_FILE, config.encode())
        rows = [EpochRow.__struct_fields__, *map(_cells, checkpoint.run.history)]
        write_atomically(self.workplace / METRICS_FILE, b"".join(map(_csv_line, rows)))

    def save_checkpoint(self, checkpoint: Checkpoint) -> None:
        checkpoint.save(self.workplace / CHECKPOINT_FILE)

    def add_epoch(self, row: EpochRow) -> None:
        with naming_file(self.workplace / METRICS_FILE) as path, path.open("ab") as file:
            file.write(_csv_line(_cells(row)))

    def save_model(self, model: SSD, rejected: SSD | None = None) -> None:
        onnx_export.save_model(model, self.workplace)
        if rejected:
            save_weights(rejected, self.workplace / REJECTED_FILE)
        else:
            (self.workplace / REJECTED_FILE).unlink(missing_ok=True)

    def save_report(self, write: Callable[[Path], None]) -> None:
        write(self.workplace / REPORT_FILE)

    def finish(self) -> None:
        """The checkpoint goes last, so that --resume completes whatever a crash leaves undone."""
        if self.workplace != self.path:
            for name in (CHECKPOINT_FILE, GRAPH_FILE, REJECTED_FILE):  # which must never stand beside the new weights
                (self.path / name).unlink(missing_ok=True)
            for name in _RESULTS:
                if (self.workplace / name).exists():
                    (self.workplace / name).replace(self.path / name)
        (self.workplace / CHECKPOINT_FILE).unlink()
        with suppress(OSError):
            (self.path / _REPLACEMENT).rmdir()
        self.workplace = self.path


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system frees the lock however the process ends. A folder that was made for nothing is removed again."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UsageError(f"Another training is writing to {folder}. Wait for it, or choose another --out.") from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows removes it on release
            (folder / _LOCK_FILE).unlink()
        lock.release()
        with suppress(OSError):
            for each in made:
                each.rmdir()


def _cells(row: EpochRow) -> list[object]:
    return [f"{value:.6g}" if isinstance(value, float) else value for value in msgspec.structs.astuple(row)]


def _csv_line(cells: Sequence[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(cells)
    return line.getvalue().encode()
