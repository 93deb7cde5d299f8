"""COCO AP by data set and budget, with the mean: the benchmark that the defaults answer to.

python benchmarks/fields.py FOLDER... --minutes 1 5 [--name NAME] [--source OTHER_CLONE/src] [--set KEY=VALUE]

Each folder holds `train` and `test`, as those of arrange.py do. Runs are added to --results and none is made twice, so
the same command goes on after an interruption. The table has a column for each name and budget in that file.
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

MULTIBOX = [sys.executable, "-m", "multibox"]


def measure(folder, minutes, options):
    """Whichever source trains, the installed one scores."""
    environment = os.environ | ({"PYTHONPATH": str(options.source)} if options.source else {})
    settings = [word for each in options.set for word in ("--set", each)]
    with tempfile.TemporaryDirectory() as scratch:
        run = options.keep / f"{options.name}-{minutes:g}" / folder.name if options.keep else scratch
        budget = ["--minutes", str(minutes), "--seed", str(options.seed), "--overwrite"]
        subprocess.run([*MULTIBOX, "train", folder, "--out", run, *budget, *settings], check=True, env=environment)
        scores = json.loads(subprocess.check_output([*MULTIBOX, "eval", run, folder, "--split", "test", "--json"]))
        *_, last = csv.DictReader(Path(run, "metrics.csv").read_text().splitlines())
    return {"ap": round(scores["ap"], 4), "ap50": round(scores["ap50"], 4), "steps": int(last["step"])}


def read(results):
    return [json.loads(line) for line in results.read_text().splitlines()] if results.exists() else []


def print_table(records, names):
    """Seeds are averaged. A column has a mean only when it is full."""
    columns = defaultdict(lambda: defaultdict(list))
    for each in records:
        columns[each["minutes"], each["name"]][each["data"]].append((each["ap"], each["ap50"]))
    heads = sorted(columns)

    def cell(head, sets):
        if not all(name in columns[head] for name in sets):
            return ""
        means = (fmean(fmean(run[which] for run in columns[head][name]) for name in sets) for which in (0, 1))
        return "{:.3f} / {:.3f}".format(*means)

    rows = [["Data", *(f"{name}, {minutes:g} min" for minutes, name in heads)], ["---"] * (1 + len(heads))]
    rows += [[name, *(cell(head, [name]) for head in heads)] for name in names]
    for row in [*rows, ["Mean", *(cell(head, names) for head in heads)]]:
        print("| " + " | ".join(row) + " |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--minutes", type=float, nargs="*", default=[1, 5], help="none: only print the table")
    parser.add_argument("--name", default="multibox", help="of the column")
    parser.add_argument("--source", type=Path, help="the src folder of another version, to train with")
    parser.add_argument("--set", action="append", default=[], help="a setting of multibox's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the runs, as NAME-MINUTES/SET")
    parser.add_argument("--results", type=Path, default=Path("fields.jsonl"))
    arguments = parser.parse_args()
    if arguments.source and not (arguments.source / "multibox").is_dir():
        parser.error(f"{arguments.source} holds no multibox package.")
    if (arguments.source or arguments.set) and arguments.name == parser.get_default("name"):
        parser.error("With --source or --set, give the column a --name of its own.")
    for budget in arguments.minutes:
        for data in arguments.folders:
            key = {"name": arguments.name, "data": data.name, "minutes": budget, "seed": arguments.seed}
            if not any(key.items() <= each.items() for each in read(arguments.results)):
                record = key | measure(data, budget, arguments)
                with arguments.results.open("a") as file:
                    print(json.dumps(record), file=file)
    print_table(read(arguments.results), [each.name for each in arguments.folders])
