"""Run a share of the conformance suites on the device that `IRRUN_TEST_DEVICE` names. Exits 1 on a surprise."""

import argparse
import importlib
import sys

import pytest

from gpu import switch


def surprises(name, start=0, stride=1):
    """The cases that pass on the CPU and not here."""
    if name == "opinfo":
        from engine.test_opinfo import failures, opinfo, results_of

        return [f"{key}: {text}" for key, text in failures(results_of(opinfo.entries()[start::stride])).items()]
    suite = importlib.import_module(f"conformance.{name}")
    results = ((case, suite.run(case)) for case in suite.cases()[start::stride] if case not in suite.KNOWN)
    return [f"{case}: {each.status} {each.detail}" for case, each in results if each.status in ("refused", "wrong")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", help="opinfo, or modules of tests/conformance")
    parser.add_argument("--share", default="1/1", metavar="K/N", help="every Nth case, from the Kth")
    options = parser.parse_args()
    first, stride = map(int, options.share.split("/"))
    tally, found = switch.redirect(pytest.MonkeyPatch()), []
    for name in options.suites:
        try:
            found += surprises(name, first - 1, stride)
        except (pytest.skip.Exception, ModuleNotFoundError) as reason:
            print(f"{name} was not run: {reason}")
    print("\n".join([*tally.lines(40), *found, f"{len(found)} surprise(s)"]))
    return bool(found) or not tally.ops


if __name__ == "__main__":
    sys.exit(main())
