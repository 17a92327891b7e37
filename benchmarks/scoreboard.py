"""Measures every task beside the linear methods, and writes the tables of the manual.

It goes on from where it was stopped. Saved results count only for the code, libraries and
processor that gave them: after a change to those, all is measured again in a new folder.
"""

import argparse
import functools
import hashlib
import platform
import re
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path

import accuracy
import cleaning
import gaps
import images
import methods
import recordings
import rigs
import scoring
import sizes
import speed
import trust
import wide
from pages import write_table

import nica_lightning
from nica_lightning._support.packaged import FOLDER
from nica_lightning.experiments.runner import run_units

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
LIBRARIES = ("torch", "numpy", "scipy", "scikit-learn", "python-picard", "mne")


class NotSaved(Exception):
    """A result is missing, and nothing was to be measured."""


def parts(celeba):
    return {
        "accuracy": accuracy.ACCURACY,
        "analytic": accuracy.OTHER_FORMS,
        "order": accuracy.ORDER,
        "wide": wide.WIDE,
        "rigs": rigs.RIGS,
        "gaps": gaps.GAPS,
        "scoring": scoring.SCORING,
        "recordings": recordings.RECORDINGS,
        "cleaning": cleaning.CLEANING,
        "trust": trust.TRUST,
        "trust_unseen": trust.UNSEEN_FAMILIES,
        "trust_models": trust.OTHER_MODELS,
        "trust_real": trust.REAL,
        "oct": accuracy.OCT,
        "speed": speed.SPEED,
        "sizes": sizes.SIZES,
        "blobs": images.BLOBS,
        "faces": images.faces(celeba),
    }


def processor():
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(r"model name\s*: (.+)", listing.read_text())
    return found[1] if found else platform.processor() or platform.machine()


def fingerprint(folders):
    """Of all that results depend on. A commit would miss edits, and count changes to the docs."""
    digest = hashlib.sha256(repr([processor(), *map(version, LIBRARIES)]).encode())
    for folder in folders:
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.yaml")]):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:12]


def measure(name, tasks, folder, saved_only):
    """The rows of all of `tasks`, in their order, of which those not in `folder` are measured."""
    # `data` keeps one copy of CelebA's results from passing for another's.
    units = [
        {
            "task": title,
            "seed": task.first_seed + i,
            "data": str(task.needs and task.needs.resolve()),
        }
        for title, task in tasks.items()
        for i in range(task.sets)
    ]

    def work(task, seed, data):
        if saved_only:
            raise NotSaved(f"'{task}' has no saved result for seed {seed}")
        warm_up()
        return tasks[task].measure(seed)

    results = run_units(folder / name, name, units, work)
    return results.sort_values("task", key=lambda c: c.map(list(tasks).index), kind="stable")


def run(name, part, folder, page, short=False, saved_only=False):
    """Print a part's table, and write it to `page` if it is whole and of full length."""
    asked = part.short if short else part.tasks
    lacking = sorted({str(t.needs) for t in asked.values() if t.needs and not t.needs.exists()})
    tasks = {title: task for title, task in asked.items() if str(task.needs) not in lacking}
    unchanged = f"{name}: its table in {page.name} is unchanged"
    try:
        results = measure(name, tasks, folder, saved_only) if tasks else None
    except NotSaved as reason:
        print(f"{unchanged}: {reason}.")
        return
    if tasks:
        print(table := part.table(results))
    if short:
        print(f"{unchanged} by a short run.")
    elif lacking:
        print(f"{unchanged}, for lack of {', '.join(lacking)}.")
    else:
        origin = f"`scoreboard.py {name}`, on one thread of: {processor()}."
        write_table(page, name, f"*{origin}*\n{table}")
        if part.figure:
            part.figure(results).savefig(page.parent / "img" / f"{name}.png")
        print(f"{name}: wrote its table to {page}.")


warm_up = functools.cache(methods.warm_up)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add, names = parser.add_argument, list(parts(None))
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(names)}; by default all")
    add("--short", action="store_true", help="a few small tasks, which are only printed")
    add("--saved", action="store_true", help="measure nothing; write the tables that are complete")
    add("--celeba", type=Path, default=Path("data/celeba"), help="its folder (%(default)s)")
    add("--output", type=Path, default=Path("results/scoreboard"), help="for results (%(default)s)")
    args = parser.parse_args(arguments)
    if unknown := [name for name in args.parts if name not in names]:
        parser.error(f"There is no part '{unknown[0]}'. Choose from: {', '.join(names)}.")
    board = parts(args.celeba)
    if args.short and (long := [name for name in args.parts if not board[name].short]):
        parser.error(f"The part '{long[0]}' has no short form.")
    chosen = args.parts or [name for name in names if board[name].short or not args.short]
    methods.one_thread()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        folder = Path(scratch)
        if not args.short:
            folder = args.output / fingerprint([Path(nica_lightning.__file__).parent, FOLDER, HERE])
            print(f"Results are kept in {folder}.")
            if others := sorted(path.name for path in args.output.glob("*") if path != folder):
                print(f"Not used, being from other code or another machine: {', '.join(others)}.")
        for name in chosen:
            run(name, board[name], folder, DOCS / board[name].page, args.short, args.saved)


if __name__ == "__main__":
    main()
