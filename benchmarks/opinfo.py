"""How much of torch's OpInfo the engine runs by itself, and whether it is right. Exits 1 on a wrong answer or error."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from engine import opinfo


def report(name: str, dtype: str, result: opinfo.Result, verbose: bool) -> None:
    if verbose or result.status in ("WRONG", "error"):
        notes = [result.detail, *sorted(result.delegated)]
        notes += [f"(decomposed: {', '.join(sorted(result.decomposed))})"] * bool(result.decomposed)
        notes += [f"({result.arbitrated} judged against float64)"] * bool(result.arbitrated)
        print(f"{result.status:15}{name} {dtype}  {' '.join(filter(None, notes))}", flush=True)


def summarize(results: dict[tuple[str, str], opinfo.Result], dtypes: list[str]) -> None:
    columns = [[result for (_, each), result in results.items() if each == dtype] for dtype in dtypes]
    rows = {status: [sum(r.status == status for r in column) for column in columns] for status in opinfo.STATUSES}
    rows["entries"] = [len(column) for column in columns]
    rows["native, by kernels alone"] = [sum(r.status == "native" and not r.decomposed for r in c) for c in columns]
    rows["samples run"] = [sum(r.samples for r in column) for column in columns]
    rows["judged against float64"] = [sum(r.arbitrated for r in column) for column in columns]
    for label, cells in {"": dtypes, **rows}.items():
        print(f"{label:26}" + "".join(f"{cell:>10}" for cell in cells))
    causes = Counter(op for op, _ in {(op, name) for (name, _), result in results.items() for op in result.delegated})
    if causes:
        ranked = sorted(causes.items(), key=lambda item: (-item[1], item[0]))[:40]
        print("\nMost often delegated (entries):", ", ".join(f"{op} {count}" for op, count in ranked))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="REGEX", help="run the entries whose name matches")
    parser.add_argument("--dtypes", default=",".join(opinfo.DTYPES), help="default: %(default)s")
    parser.add_argument("--samples", type=int, default=opinfo.SAMPLES, help="how many of each entry (%(default)s)")
    parser.add_argument("--verbose", action="store_true", help="print a line for every entry")
    options = parser.parse_args()
    dtypes = options.dtypes.split(",")
    results = {}
    for entry in opinfo.entries():
        for dtype in dtypes:
            if re.search(options.only, entry.full_name) and opinfo.supports(entry, dtype):
                results[entry.full_name, dtype] = result = opinfo.check(entry, dtype, options.samples)
                report(entry.full_name, dtype, result, options.verbose)
    summarize(results, dtypes)
    return any(result.status in ("WRONG", "error") for result in results.values())


if __name__ == "__main__":
    sys.exit(main())
