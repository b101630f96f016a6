"""Every verb, through Python, the command line and the debugger, on a small and a large input, beside its floor.

It prints a table with the worst ratio first. docs/benchmarks.md has the method, and `verb_bench/rows.py` the rows. The
exit status is 1 if some answer was wrong.
"""

import argparse
import compileall
import contextlib
import sys
import tempfile
from pathlib import Path

from verb_bench.measure import Bench, Wrong
from verb_bench.rows import JOBS

import irrun
import irrun_widgets

HEADER = (
    "| Verb | Source | Size | Through | Seconds | Floor | Ratio | The floor is |\n"
    "| --- | --- | --- | --- | --: | --: | --: | --- |"
)
ROWS = {
    (job.verb, job.source, size, type(way).__name__.lower()): (job, size, way)
    for job in JOBS
    for size in ("small", "large")
    for way in job.ways
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only rows with all these words; a,b is either")
    parser.add_argument("--all", action="store_true", help="also the large rows that take minutes each")
    parser.add_argument("--list", action="store_true", help="print the words of the selected rows, and run nothing")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the inputs in here")
    options = parser.parse_args()
    chosen = [words for words in ROWS if all(set(either.split(",")) & set(words) for either in options.words)]
    chosen = [words for words in chosen if options.all or not (ROWS[words][0].is_slow and "large" in words)]
    if not chosen:
        parser.error(f"no row has the words {' '.join(options.words)}; see --all --list")
    if options.list:
        print("\n".join(map(" ".join, chosen)))
        return 0
    for package in (irrun, irrun_widgets):  # As pip does, whether or not Python may write bytecode.
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)
    lines = []
    with contextlib.ExitStack() as exits:
        parent = options.keep or Path(exits.enter_context(tempfile.TemporaryDirectory()))
        parent.mkdir(parents=True, exist_ok=True)
        bench = Bench(Path(tempfile.mkdtemp(prefix="verbs-", dir=parent)).resolve(), exits)
        for words in chosen:
            try:
                ours, floor = bench.seconds(*ROWS[words])
            except Wrong as error:
                print(f"{' '.join(words)}: wrong\n{str(error)[-3000:]}", file=sys.stderr)
                continue
            print(f"{' '.join(words)}: {ours:.2f} s, floor {floor:.2f} s", file=sys.stderr)
            cells = (*words, f"{ours:.2f}", f"{floor:.2f}", f"{ours / floor:.1f}", ROWS[words][0].floor.name)
            lines.append((ours / floor, f"| {' | '.join(cells)} |"))
    print(HEADER, *(line for _, line in sorted(lines, reverse=True)), sep="\n")
    return int(len(lines) < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
