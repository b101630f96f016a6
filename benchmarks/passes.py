"""How soon the passes pane opens a log and answers its slider, beside `irrun.load_all` and `difflib`."""

import argparse
import difflib
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import irrun
from irrun._frontend import Subject
from irrun._frontend.passes import dumps_of
from irrun_widgets._panes.passes import PassesPane
from irrun_widgets._workspace import Workspace


def timed(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def with_difflib(before: str, after: str) -> object:
    return list(difflib.unified_diff(before.splitlines(), after.splitlines()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="what a compiler printed with --mlir-print-ir-after-all")
    parser.add_argument("--stops", type=int, default=20, help="how many of the changed dumps to visit")
    parser.add_argument("--no-load-all", action="store_true", help="skip the slowest peer")
    options = parser.parse_args()

    started = time.perf_counter()
    pane = PassesPane(Workspace(Subject(result=dumps_of(options.log))))
    print(f"open {len(pane.dumps):,} dumps: {time.perf_counter() - started:.2f} s")
    if not options.no_load_all:
        with warnings.catch_warnings(action="ignore"):
            print(f"load_all: {timed(partial(irrun.load_all, options.log)):.2f} s")

    changed = [index for index, dump in enumerate(pane.dumps) if dump.changed]
    seconds: dict[str, list[float]] = {"text": [], "difflib": [], "graphs": []}
    for index in changed[:: max(1, len(changed) // options.stops)]:
        dump = pane.dumps[index]
        assert dump._context.previous is not None
        seconds["text"].append(timed(partial(pane.lines, index)))
        seconds["difflib"].append(timed(partial(with_difflib, dump._context.previous.text(), dump.text)))
        seconds["graphs"].append(timed(partial(pane.graphs, index)))
    for name, each in seconds.items() if changed else ():
        print(f"{name}: median {1000 * statistics.median(each):.1f} ms, worst {1000 * max(each):.1f} ms")


if __name__ == "__main__":
    main()
