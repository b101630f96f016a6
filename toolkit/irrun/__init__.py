"""irrun: draw a model's graph, step through it, compare it with PyTorch, and find the op that a compiler fails on.

Start with `load`, `run`, `step`, `compare`, `check`, `find_culprits`, or `debug` in a notebook.
"""

from __future__ import annotations

import ast as _ast
import importlib as _importlib
import typing as _typing

from . import _dialects  # noqa: F401  Declares what every op is.
from ._support import collector as _collector
from ._support.version import __version__ as __version__

# The public names. Each is imported on first use, so that `import irrun` loads no torch, pandas or widget code.
if _typing.TYPE_CHECKING:
    from irrun_widgets import debug as debug

    from ._compilers.backend import Backend as Backend
    from ._compilers.compiler import Compiler as Compiler
    from ._compilers.compiler import Passes as Passes
    from ._compilers.compiler import Step as Step
    from ._compilers.compiler import Switch as Switch
    from ._compilers.passes.found import FoundPass as FoundPass
    from ._compilers.registry import backend as backend
    from ._compilers.registry import register_backend as register_backend
    from ._dialects.registered.table import register_kernel as register_kernel
    from ._dialects.rewrites import register_rewrite as register_rewrite
    from ._engine.evaluator import Check as Check
    from ._engine.load import load as load
    from ._engine.load import load_all as load_all
    from ._engine.places import Level as Level
    from ._engine.trace import Trace as Trace
    from ._engine.trace import load_trace as load_trace
    from ._engine.trace import run as run
    from ._graph.model import Function as Function
    from ._graph.model import Node as Node
    from ._graph.model import Origin as Origin
    from ._graph.model import Value as Value
    from ._graph.program import Program as Program
    from ._judge.outcome import Outcome as Outcome
    from ._search.culprit import Culprit as Culprit
    from ._search.culprits import Culprits as Culprits
    from ._search.explain.explanation import Explanation as Explanation
    from ._search.places import Place as Place
    from ._search.progress import Attempt as Attempt
    from ._search.progress import Progress as Progress
    from ._support.errors import IrrunError as IrrunError
    from ._verbs.check import check as check
    from ._verbs.checks import Checks as Checks
    from ._verbs.compare.comparison import Comparison as Comparison
    from ._verbs.compare.comparison import Tensors as Tensors
    from ._verbs.compare.verb import compare as compare
    from ._verbs.culprits import find_culprits as find_culprits
    from ._verbs.diff.verb import Diff as Diff
    from ._verbs.diff.verb import diff as diff
    from ._verbs.following import follow_value as follow_value
    from ._verbs.numerics.finding import NanFinding as NanFinding
    from ._verbs.numerics.nan import find_nan as find_nan
    from ._verbs.numerics.precision import PrecisionRanking as PrecisionRanking
    from ._verbs.numerics.precision import rank_precision as rank_precision
    from ._verbs.numerics.quantized.ranges import Histogram as Histogram
    from ._verbs.numerics.quantized.ranking import QuantizationRanking as QuantizationRanking
    from ._verbs.passes import find_pass as find_pass
    from ._verbs.releases.verb import ReleaseFinding as ReleaseFinding
    from ._verbs.releases.verb import find_release as find_release
    from ._verbs.step.breakpoints import Breakpoint as Breakpoint
    from ._verbs.step.breakpoints import Execution as Execution
    from ._verbs.step.stepper import Stepper as Stepper
    from ._verbs.step.stepper import step as step
    from ._verbs.triage.run import Triage as Triage
    from ._verbs.triage.run import triage as triage
    from ._verbs.work_around.result import WorkAround as WorkAround
    from ._verbs.work_around.verb import work_around as work_around
else:  # A type checker must not see this: every misspelt name, and the debugger, would be `Any` to it.
    _HOMES = {
        each.names[0].name: each.module
        for block in _ast.parse(__spec__.loader.get_source(__name__)).body
        if isinstance(block, _ast.If)
        for each in block.body
    }
    __all__ = sorted(_HOMES)

    def __dir__() -> list[str]:
        return __all__

    def __getattr__(name: str) -> _typing.Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'irrun' has no attribute {name!r}")
        with _collector.collecting_new_objects_only(every=300):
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
