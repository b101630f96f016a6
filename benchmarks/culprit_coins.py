"""How often the search blames an op when the backend fails by the toss of a coin.

The backend is a function in this process, and its first call always fails. The exit status is 1 if a row's searches
blame an op more often than 1 in 500.
"""

import argparse
import random
import sys
import warnings
from collections.abc import Callable
from unittest import mock

import irrun
from irrun._compilers.session import Session
from irrun._judge.failure import Failure
from irrun._judge.outcome import Outcome, failed

OPS = ["abs", "tanh", "sine", "negate", "cosine", "exponential", "floor", "ceil"]
# What the coin says when it fails on a program of these ops. The last never fails where there is no op.
MESSAGES: dict[str, Callable[[random.Random, list[str]], str]] = {
    "nothing": lambda rng, ops: "bad luck",
    "one op always": lambda rng, ops: "cannot lower stablehlo.sine",
    "any op": lambda rng, ops: f"cannot lower {rng.choice(ops or ['the module'])}",
    "any op, if there is one": lambda rng, ops: f"cannot lower {rng.choice(ops)}" if ops else "",
}


def chain() -> irrun.Program:
    lines = [f"%{index + 1} = stablehlo.{op} %{index} : tensor<4xf32>" for index, op in enumerate(OPS)]
    head, tail = "func.func @main(%0: tensor<4xf32>) -> tensor<4xf32> {", f"return %{len(OPS)} : tensor<4xf32>"
    return irrun.load("\n".join([head, *lines, tail, "}"]))


def blames(program: irrun.Program, names: str, chance: float, seed: int) -> bool:
    rng, is_first = random.Random(f"{names} {chance} {seed}"), [True]

    def check(session: Session, candidate: irrun.Program, **options: bool) -> Outcome:
        fails = is_first.pop() if is_first else rng.random() < chance
        message = MESSAGES[names](rng, [node.op for node in candidate.nodes]) if fails else ""
        return failed(Failure("compile", message), message) if message else Outcome("ok")

    opaque = iter([])  # No reproducer can hold this, so the run in a fresh process is one more call of `check`.
    with mock.patch.object(Session, "check", check), warnings.catch_warnings(action="ignore"):
        return any(each.ops for each in irrun.find_culprits(program, backend=lambda *_: opaque, progress=False))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--searches", type=int, default=2000, help="for each row (default: %(default)s)")
    parser.add_argument("--chances", type=float, nargs="+", default=[0.5], help="that a call fails (default: 0.5)")
    options, program, is_sound = parser.parse_args(), chain(), True
    print("| Fails | The message names | Searches | An op is blamed |\n| --: | --- | --: | --: |")
    for chance in options.chances:
        for names in MESSAGES:
            blamed = sum(blames(program, names, chance, seed) for seed in range(options.searches))
            print(f"| {chance:.0%} | {names} | {options.searches:,} | {blamed} |", flush=True)
            is_sound &= 500 * blamed <= options.searches
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
