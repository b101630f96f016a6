"""Run a share of the conformance suites on the device that `IRRUN_TEST_DEVICE` names. Exits 1 on a surprise."""

import argparse
import importlib
import sys
from collections import Counter
from collections.abc import Iterator

import pytest

from gpu import switch


def verdicts(name: str, start: int = 0, stride: int = 1) -> Iterator[tuple[str, str]]:
    """Each case's status, and what is wrong with it, if anything."""
    if name == "opinfo":
        from engine.test_opinfo import failures, opinfo, results_of

        for entry in opinfo.entries()[start::stride]:
            failed = failures(results := results_of([entry]))
            yield from (
                (each.status, f"{key}: {each.detail}" if key in failed else "") for key, each in results.items()
            )
        return
    suite = importlib.import_module(f"conformance.{name}")
    for case in suite.cases()[start::stride]:
        if case not in suite.KNOWN:
            each = suite.run(case)
            yield each.status, f"{case}: {each.status} {each.detail}" if each.status in ("refused", "wrong") else ""


def surprises(name: str, start: int = 0, stride: int = 1) -> list[str]:
    """The cases that pass on the CPU and not here."""
    return [text for _, text in verdicts(name, start, stride) if text]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", help="opinfo, or modules of tests/conformance")
    parser.add_argument("--share", default="1/1", metavar="K/N", help="every Nth case, from the Kth")
    options = parser.parse_args()
    first, stride = map(int, options.share.split("/"))
    tally, found = switch.redirect(pytest.MonkeyPatch()), 0
    try:
        for name in options.suites:
            statuses = Counter[str]()
            try:
                for status, text in verdicts(name, first - 1, stride):
                    statuses[status] += 1
                    if text:
                        found += 1
                        print(text, flush=True)
            except (pytest.skip.Exception, ModuleNotFoundError) as reason:
                print(f"{name} was not run: {reason}")
            finally:
                print(f"{name}: {dict(statuses)}")
    finally:
        print("\n".join([*tally.lines(None), f"{found} surprise(s)"]))
    return bool(found) or not tally.ops


if __name__ == "__main__":
    sys.exit(main())
