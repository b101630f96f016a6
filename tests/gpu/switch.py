"""`IRRUN_TEST_DEVICE` sends every `irrun.run`, `step` and `compare` of the tests to a GPU: "cuda", or "stand-in"."""

import functools
import os
from collections import Counter

import irrun
from irrun._engine.devices import device
from irrun._graph.checks import is_check

VARIABLE = "IRRUN_TEST_DEVICE"
_VERBS = ("run", "step", "compare")


class Tally:
    """How many ops ran, by dialect, and why some of them went to the host. A program's own checks always do."""

    def __init__(self):
        self.ops, self.on_host, self.reasons = Counter(), Counter(), Counter()

    def add(self, trace):
        for position, outer in enumerate(trace._steps):
            reason = (trace._fallbacks or {}).get(position, "")
            for step in outer.walk():
                if step.node.role == "op" and not is_check(step.node):
                    dialect = step.op.partition(".")[0]
                    self.ops[dialect] += 1
                    self.on_host[dialect] += step.how == "host" or (step.how == "delegated" and bool(reason))
            if reason and not is_check(outer.node):
                self.reasons[reason[:160]] += 1

    def lines(self, reasons=10):
        shares = [
            f"{name}: {1 - self.on_host[name] / n:.1%} of {n:,} ops stayed on the GPU" for name, n in self.ops.items()
        ]
        return sorted(shares) + [f"{count:6} x {reason}" for reason, count in self.reasons.most_common(reasons)]


def select(patch, name=None):
    """The name of the device to test on: the stand-in's, unless the variable names a real one."""
    if (name := name or os.environ.get(VARIABLE) or "stand-in") != "stand-in":
        return name
    from gpu import stand_in

    patch.setattr(device, "libraries", stand_in.libraries)
    return "cuda"


def torch_place() -> str:
    """Where eager PyTorch computes for the engine."""
    return "cpu" if (name := os.environ.get(VARIABLE) or "stand-in") == "stand-in" else name


def redirect(patch):
    name, tally = select(patch), Tally()
    if name != "cpu":
        device.find(name)

    def verb(function, *args, **options):
        result = function(*args, **{"device": name, **options})
        if isinstance(result, irrun.Trace):
            tally.add(result)
        return result

    for each in _VERBS:
        patch.setattr(irrun, each, functools.partial(verb, getattr(irrun, each)))
    return tally
