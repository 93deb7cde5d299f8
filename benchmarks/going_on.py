"""What `--from` does to a model that was trained for five minutes on half of each set.

python benchmarks/going_on.py FOLDER... --keep DIR

Each folder holds `train` and `test`. Runs that are already in --keep, as SET/half, SET/all and so on, are used again.
"""

import argparse
from pathlib import Path

import numpy as np
from arrange import write

import multibox
from multibox.data.formats.writers import class_list_file
from multibox.data.loading import load_dataset

# Each run's title, pictures, minutes and start.
RUNS = {
    "half": ("Half, 5 minutes", "half", 5, None),
    "thirty": ("Then 30 new pictures alone, 1 minute", "thirty", 1, "half"),
    "grown": ("Or then all, 2 minutes", "all", 2, "half"),
    "all": ("All, 5 minutes", "all", 5, None),
}


def parts(folder, place):
    dataset = load_dataset(folder)
    samples = np.random.default_rng(0).permutation(dataset.splits["train"]).tolist()
    for name, chosen in (("half", samples[: len(samples) // 2]), ("thirty", samples[-30:])):
        if not (place / f"{name}-data").exists():
            write(place / f"{name}-data/train", dataset.classes, chosen)
            (place / f"{name}-data/classes.txt").write_bytes(class_list_file(dataset.classes))
    return {"half": place / "half-data", "thirty": place / "thirty-data", "all": folder}


def measure(folder, place):
    data = parts(folder, place)
    for name, (_, pictures, minutes, start) in RUNS.items():
        if not (place / name / "model.onnx").exists():
            multibox.train(data[pictures], place / name, minutes=minutes, start_from=start and place / start)
        rejected = " (kept the start)" * (place / name / "rejected.safetensors").exists()
        yield f"{multibox.evaluate(place / name, folder, split='test').ap:.3f}{rejected}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--keep", type=Path, required=True, help="a folder for the runs")
    options = parser.parse_args()
    print("| Set |", " | ".join(title for title, *_ in RUNS.values()), "|\n" + "|---" * (1 + len(RUNS)) + "|")
    for each in options.folders:
        print(f"| `{each.name}` |", " | ".join(measure(each, options.keep / each.name)), "|", flush=True)
