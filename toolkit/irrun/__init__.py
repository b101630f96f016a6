"""irrun: draw a model's graph, step through it, compare it with PyTorch, and find the op that a compiler fails on.

Start with `load`, `run`, `step`, `compare`, `check`, `find_culprits`, or `debug` in a notebook.
"""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from . import _dialects  # noqa: F401  Declares what every op is.
from ._support.errors import IrrunError

if _typing.TYPE_CHECKING:
    from irrun_widgets import debug

    from ._compilers.backend import Backend, backend, register_backend
    from ._engine.added.table import register_kernel
    from ._engine.evaluator import Check
    from ._engine.places import Level
    from ._engine.saved_trace import load_trace
    from ._engine.trace import Trace, run
    from ._formats.load import load, load_all
    from ._graph.model import Function, Node, Origin, Value
    from ._graph.program import Program
    from ._judge.outcome import Outcome
    from ._search.culprit import Culprit
    from ._search.culprits import Culprits
    from ._search.explain.explanation import Explanation
    from ._search.find import find_culprits
    from ._search.places import Place
    from ._search.progress import Attempt, Progress
    from ._verbs.check import check
    from ._verbs.compare.comparison import Comparison
    from ._verbs.compare.tensors import Tensors
    from ._verbs.compare.verb import compare
    from ._verbs.diff.result import Diff
    from ._verbs.diff.study import diff
    from ._verbs.numerics.nan_result import NanFinding
    from ._verbs.numerics.nans import find_nan
    from ._verbs.numerics.ranking import rank_precision
    from ._verbs.numerics.ranking_result import PrecisionRanking
    from ._verbs.passes.found import FoundPass
    from ._verbs.passes.verb import find_pass
    from ._verbs.releases.result import ReleaseFinding
    from ._verbs.releases.verb import find_release
    from ._verbs.step.breakpoints import Breakpoint, Execution
    from ._verbs.step.stepper import Stepper, step
    from ._verbs.triage.result import Triage
    from ._verbs.triage.run import triage

__version__ = "0.1.0"

# Everything is imported on first use, so that `import irrun` loads no torch, pandas or widget code.
_HOMES = {
    "Attempt": "_search.progress",
    "Backend": "_compilers.backend",
    "Breakpoint": "_verbs.step.breakpoints",
    "Check": "_engine.evaluator",
    "Comparison": "_verbs.compare.comparison",
    "Culprit": "_search.culprit",
    "Culprits": "_search.culprits",
    "Diff": "_verbs.diff.result",
    "Execution": "_verbs.step.breakpoints",
    "Explanation": "_search.explain.explanation",
    "FoundPass": "_verbs.passes.found",
    "Function": "_graph.model",
    "Level": "_engine.places",
    "NanFinding": "_verbs.numerics.nan_result",
    "Node": "_graph.model",
    "Origin": "_graph.model",
    "Outcome": "_judge.outcome",
    "Place": "_search.places",
    "PrecisionRanking": "_verbs.numerics.ranking_result",
    "Program": "_graph.program",
    "Progress": "_search.progress",
    "ReleaseFinding": "_verbs.releases.result",
    "Stepper": "_verbs.step.stepper",
    "Tensors": "_verbs.compare.tensors",
    "Trace": "_engine.trace",
    "Triage": "_verbs.triage.result",
    "Value": "_graph.model",
    "backend": "_compilers.backend",
    "check": "_verbs.check",
    "compare": "_verbs.compare.verb",
    "diff": "_verbs.diff.study",
    "find_culprits": "_search.find",
    "find_nan": "_verbs.numerics.nans",
    "find_pass": "_verbs.passes.verb",
    "find_release": "_verbs.releases.verb",
    "load": "_formats.load",
    "load_all": "_formats.load",
    "load_trace": "_engine.saved_trace",
    "rank_precision": "_verbs.numerics.ranking",
    "register_backend": "_compilers.backend",
    "register_kernel": "_engine.added.table",
    "run": "_engine.trace",
    "step": "_verbs.step.stepper",
    "triage": "_verbs.triage.run",
}

__all__ = [
    "Attempt",
    "Backend",
    "Breakpoint",
    "Check",
    "Comparison",
    "Culprit",
    "Culprits",
    "Diff",
    "Execution",
    "Explanation",
    "FoundPass",
    "Function",
    "IrrunError",
    "Level",
    "NanFinding",
    "Node",
    "Origin",
    "Outcome",
    "Place",
    "PrecisionRanking",
    "Program",
    "Progress",
    "ReleaseFinding",
    "Stepper",
    "Tensors",
    "Trace",
    "Triage",
    "Value",
    "backend",
    "check",
    "compare",
    "debug",
    "diff",
    "find_culprits",
    "find_nan",
    "find_pass",
    "find_release",
    "load",
    "load_all",
    "load_trace",
    "rank_precision",
    "register_backend",
    "register_kernel",
    "run",
    "step",
    "triage",
]


def __dir__() -> list[str]:
    return sorted(__all__)


# A type checker must not see these two: every misspelt name, and the debugger, would be `Any` to it.
if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> _typing.Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'irrun' has no attribute {name!r}")
        value = globals()[name] = getattr(_importlib.import_module(f".{_HOMES[name]}", __name__), name)
        return value

    def debug(source: object, args: object = None, *, backend: object = None, **options: _typing.Any) -> _typing.Any:
        """Open the debugger, as one widget, on a source or on what another verb gave.

        `options` are those of `load`; the `reference`, `rtol`, `atol` and `tolerances` of `compare`; and `wait=True`,
        which finishes the comparison and the search before returning.
        """
        from irrun_widgets import debug as open_debugger

        return open_debugger(source, args, backend=backend, **options)


def load_ipython_extension(shell: object) -> None:
    """Register `%irrun`; IPython calls this on `%load_ext irrun`."""
    from irrun_widgets import load_ipython_extension as register

    register(shell)
