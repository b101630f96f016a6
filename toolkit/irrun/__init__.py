"""irrun: draw a model's graph, step through it, compare it with PyTorch, and find the op that a compiler fails on.

Start with `load`, `run`, `step`, `compare`, `check`, `find_culprits`, or `debug` in a notebook.
"""

from __future__ import annotations

import importlib as _importlib
import typing as _typing

from ._errors import IrrunError

if _typing.TYPE_CHECKING:
    from irrun_widgets import debug

    from ._backends.outcome import Outcome
    from ._backends.spec import Backend, backend, register_backend
    from ._bisect.found import FoundPass
    from ._bisect.passes import find_pass
    from ._bisect.release_result import ReleaseFinding
    from ._bisect.releases import find_release
    from ._compare.comparison import Comparison
    from ._compare.tensors import Tensors
    from ._compare.verb import compare
    from ._diff.result import Diff
    from ._diff.study import diff
    from ._engine.added.table import register_kernel
    from ._engine.breakpoints import Breakpoint, Execution
    from ._engine.evaluator import Check
    from ._engine.places import Level
    from ._engine.saved_trace import load_trace
    from ._engine.stepper import Stepper, step
    from ._engine.trace import Trace, run
    from ._explain.explanation import Explanation
    from ._formats.load import load, load_all
    from ._graph.model import Function, Node, Origin, Value
    from ._graph.program import Program
    from ._numerics.nan_result import NanFinding
    from ._numerics.nans import find_nan
    from ._numerics.ranking import rank_precision
    from ._numerics.ranking_result import PrecisionRanking
    from ._reduce.culprit import Culprit
    from ._reduce.culprits import Culprits
    from ._reduce.find import find_culprits
    from ._reduce.places import Place
    from ._reduce.progress import Attempt, Progress
    from ._triage.result import Triage
    from ._triage.run import triage
    from ._verbs import check

__version__ = "0.1.0"

# Everything is imported on first use, so that `import irrun` loads no torch, pandas or widget code.
_HOMES = {
    "Attempt": "_reduce.progress",
    "Backend": "_backends.spec",
    "Breakpoint": "_engine.breakpoints",
    "Check": "_engine.evaluator",
    "Comparison": "_compare.comparison",
    "Culprit": "_reduce.culprit",
    "Culprits": "_reduce.culprits",
    "Diff": "_diff.result",
    "Execution": "_engine.breakpoints",
    "Explanation": "_explain.explanation",
    "FoundPass": "_bisect.found",
    "Function": "_graph.model",
    "Level": "_engine.places",
    "NanFinding": "_numerics.nan_result",
    "Node": "_graph.model",
    "Origin": "_graph.model",
    "Outcome": "_backends.outcome",
    "Place": "_reduce.places",
    "PrecisionRanking": "_numerics.ranking_result",
    "Program": "_graph.program",
    "Progress": "_reduce.progress",
    "ReleaseFinding": "_bisect.release_result",
    "Stepper": "_engine.stepper",
    "Tensors": "_compare.tensors",
    "Trace": "_engine.trace",
    "Triage": "_triage.result",
    "Value": "_graph.model",
    "backend": "_backends.spec",
    "check": "_verbs",
    "compare": "_compare.verb",
    "diff": "_diff.study",
    "find_culprits": "_reduce.find",
    "find_nan": "_numerics.nans",
    "find_pass": "_bisect.passes",
    "find_release": "_bisect.releases",
    "load": "_formats.load",
    "load_all": "_formats.load",
    "load_trace": "_engine.saved_trace",
    "rank_precision": "_numerics.ranking",
    "register_backend": "_backends.spec",
    "register_kernel": "_engine.added.table",
    "run": "_engine.trace",
    "step": "_engine.stepper",
    "triage": "_triage.run",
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
