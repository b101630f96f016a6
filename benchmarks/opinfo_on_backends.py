"""A seeded sample of torch's OpInfo entries through a compiler, to see that what irrun calls wrong is wrong.

    python benchmarks/opinfo_on_backends.py openvino

It prints each entry that is not right, and then the count of each stage.
"""

import argparse
import random
import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import deployed
import irrun
from engine import opinfo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=deployed.REQUIRES)
    parser.add_argument("--count", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--only", nargs="*", help="the names of entries, in place of a sample")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    backend, stages = deployed.backend(options.backend), Counter[str]()
    for name, program in opinfo.drawn(random.Random(options.seed), options.only):
        try:
            outcome = irrun.check(program, backend=backend)
            stage, message = outcome.stage, outcome.message
        except irrun.IrrunError as error:
            stage, message = "not tried", str(error)
        if stage == "mismatch":  # A reproducer shows it with the compiler's own API, against eager's values.
            culprit = next(irrun.find_culprits(program, backend=backend, progress=False), None)
            stage += ", confirmed" if culprit and culprit.confirmed else ", NOT confirmed"
        stages[stage] += 1
        if stage != "ok":
            print(f"{name} | {stage} | {message.strip().splitlines()[0][:240]}", flush=True)
        if stages.total() == options.count:
            break
    print(", ".join(f"{count} {stage}" for stage, count in stages.most_common()))


if __name__ == "__main__":
    main()
