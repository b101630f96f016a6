"""The whole wait for a culprit: irrun beside the failing run itself, fx_minifier, LiteRT and Polygraphy.

Each row is one tool on one case, in a fresh process. docs/benchmarks.md has the method. The exit status is 1 if irrun
did not finish a row, or its result lacks the ops at fault.
"""

import argparse
import compileall
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from culprit_bench import cases, table
from culprit_bench.measure import measure

import irrun


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("words", nargs="*", help="only rows with all these words; a,b is either. Default: " + "; ".join(cases.DEFAULT))
    add("--all", action="store_true", help="every row, which takes hours")
    add("--list", action="store_true", help="print the words of the selected rows, and run nothing")
    add("--limit", type=float, default=300, metavar="SECONDS", help="for each search (default: %(default)s)")
    add("--place", type=float, default=0.6, metavar="SHARE", help="how deep a fault is planted (default: %(default)s)")
    add("--counts", action="store_true", help="the machine is busy: leave the seconds out")
    add("--results", type=Path, metavar="FILE", help="append each row to this JSON-lines file")
    add("--print", type=Path, metavar="FILE", help="print the rows of such a file, and run nothing")
    add("--keep", type=Path, metavar="FOLDER", help="leave each tool's output and log of calls in here")
    options = parser.parse_args()
    if not 0.1 <= options.place <= 0.9:
        parser.error("--place is between 0.1 and 0.9")
    return options


def main() -> int:
    options = parse()
    if options.print:
        results = table.read(options.print)
        print(table.table(r for r in results if cases.has((cases.Case(**r["case"]), r["tool"]), options.words)))
        return 0
    choices = [options.words] if options.words or options.all else [each.split() for each in cases.DEFAULT]
    rows = [row for row in cases.rows(options.place) if any(cases.has(row, words) for words in choices)]
    if not rows:
        sys.exit(f"No row has the words {' '.join(options.words)}. See --all --list.")
    if options.list:
        print("\n".join(" ".join([*case.words, tool]) for case, tool in rows))
        return 0
    for folder in filter(None, (options.keep, options.results and options.results.parent)):
        folder.mkdir(parents=True, exist_ok=True)
    sound, own = True, {}
    compileall.compile_dir(Path(irrun.__file__).parent, quiet=2)  # As installing it does.
    print(table.HEADER, flush=True)
    with tempfile.TemporaryDirectory(prefix="culprits-") as scratch:
        root = Path(tempfile.mkdtemp(prefix="run-", dir=options.keep or scratch)).resolve()
        for case, tool in rows:
            measured = measure(case, tool, root / "-".join(case.words), options.limit)
            result = {"case": asdict(case), "tool": tool, "timed": not options.counts, **measured}
            if tool == "own" and result["finished"]:
                own[case] = table.wait(result)
            result["own"] = own.get(case)
            if options.results:
                table.append(options.results, result)
            print(table.line(result), flush=True)
            sound &= tool != "irrun" or (result["finished"] and result.get("holds", False))
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
