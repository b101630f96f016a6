"""Run the conformance suites and print their table and failures as Markdown.

Exits 1 if a case fails that its suite does not list, or a listed one passes.
"""

import argparse
import importlib
import sys
from collections import Counter
from pathlib import Path
from types import ModuleType

import pytest

TESTS = Path(__file__).resolve().parents[1] / "tests"
sys.path.insert(0, str(TESTS))

from conformance.suite import Result  # noqa: E402

STATUSES = ("passed", "refused", "wrong", "excluded")


def suites() -> list[ModuleType]:
    names = sorted(path.stem for path in (TESTS / "conformance").glob("*.py") if not path.stem.startswith("test_"))
    modules = [importlib.import_module(f"conformance.{name}") for name in names]
    return sorted((module for module in modules if hasattr(module, "KNOWN")), key=lambda module: module.NAME)


def row(name: str, results: dict[str, Result]) -> str:
    counts = Counter(result.status for result in results.values())
    ops, delegated = (sum(getattr(result, field) for result in results.values()) for field in ("ops", "delegated"))
    cells = [
        f"{len(results):,}",
        *(f"{counts[status]:,}" for status in STATUSES),
        f"{counts['passed'] / max(len(results) - counts['excluded'], 1):.2%}",
        f"{delegated / max(ops, 1):.2%} of {ops:,}",
    ]
    return f"| {name} | {' | '.join(cells)} |"


def failures(module: ModuleType, results: dict[str, Result], verbose: bool) -> tuple[list[str], int]:
    """The lines that list a suite's failures, grouped by reason, and how many of them are surprises."""
    known: dict[str, list[str]] = {}
    surprises = []
    for case, result in results.items():
        if (result.status in ("passed", "excluded")) == (case in module.KNOWN):
            surprises.append(f"- **Surprise:** `{case}` ({result.status}) {result.detail}")
        elif case in module.KNOWN:
            detail = f": {result.detail}" if verbose else ""
            known.setdefault(module.KNOWN[case], []).append(f"`{case}` ({result.status}{detail})")
    return [f"- {', '.join(cases)}: {reason}" for reason, cases in known.items()] + surprises, len(surprises)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="run only the suites whose name contains one of these")
    parser.add_argument("--verbose", action="store_true", help="add the message that each known failure gave")
    options = parser.parse_args()
    chosen = [each for each in suites() if not options.names or any(name in each.NAME for name in options.names)]
    if not chosen:
        parser.error(f"the suites are {', '.join(each.NAME for each in suites())}")
    print(f"| Suite | Cases | {' | '.join(STATUSES).title()} | Pass rate | Delegated ops |\n| --- |{' ---: |' * 7}")
    listed, surprises = [], 0
    for module in chosen:
        try:
            results = {case: module.run(case) for case in module.cases()}
        except pytest.skip.Exception as reason:
            listed += ["", f"### {module.NAME}", "", f"Not run: {reason}"]
            continue
        print(row(module.NAME, results), flush=True)
        lines, count = failures(module, results, options.verbose)
        listed += ["", f"### {module.NAME}", "", *lines] if lines else []
        surprises += count
    print("\n".join(listed))
    return 1 if surprises else 0


if __name__ == "__main__":
    sys.exit(main())
