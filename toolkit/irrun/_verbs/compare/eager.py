"""`reference="eager"`: a JAX function without `jit` as the reference, which shows faults of tracing and lowering too.

The backend has been judged against the engine's run of the lowered program. The eager results are put to the same
judge, so that rounding is told from faults by the one rule.
"""

from __future__ import annotations

import contextlib
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._dialects.callbacks import keeping_random_state
from ..._engine.load import read
from ..._formats import jax as sources
from ..._formats.inputs import normalize_args
from ..._formats.jit.call import as_passed, call_of, without_static
from ..._formats.jit.callbacks import pickle_by_value
from ..._formats.reading import needs_export
from ..._graph.model import Node, original_name
from ..._graph.program import Program, format_of
from ..._graph.roles import with_inner
from ..._judge.failure import Failure
from ..._judge.outcome import UNKNOWN, Outcome, failed, failure_of, first_line, unjudged_in, unknown
from ..._judge.reference import Reference, Wrong
from ..._judge.tolerance import Tolerance, judge
from ..._support.errors import IrrunError, summarize
from .comparison import Comparison, findings_of
from .findings import Findings

NAME = "eager JAX"
_TRACING = (
    "The fault is in tracing: the traced function computes something else than its Python code does, as when that "
    "tests for a tracer, or reads state that has changed since it was traced."
)


@dataclass(frozen=True)
class EagerCall:
    """One call of a JAX function."""

    function: Any
    args: tuple[Any, ...]
    kwargs: Mapping[str, Any]

    def on_findings(self, findings: Findings, tolerance: Tolerance) -> Findings:
        """The findings of a backend on this call's program, with the eager call as their reference."""
        assert findings.outcome is not None
        outcome, blamed = self._judged(findings.outcome, findings.program, tolerance)
        is_new = failure_of(outcome) and not failure_of(findings.outcome)
        findings = replace(findings, outcome=outcome, unknown=first_line(outcome) * (outcome.stage == UNKNOWN))
        if is_new or not (findings.failure or findings.first_fault):
            findings.sides = findings.sides._replace(reference=NAME)
        if is_new and not findings.first_fault:
            findings.failure, findings.blamed = first_line(outcome), blamed
            for row in findings.rows:
                if blamed and blamed.name in {original_name(each.name) for each in with_inner(row.node)}:
                    row.verdict, row.note = "at fault", findings.failure
        return findings

    def _judged(self, outcome: Outcome, program: Program, tolerance: Tolerance) -> tuple[Outcome, Node | None]:
        if failure_of(outcome) or not (outcome.ok or unjudged_in(outcome)):
            return outcome, None

        def instead(new: Outcome) -> Outcome:
            covered = (*outcome.covered, f"the outputs against {NAME}")
            return replace(new, log=outcome.log, versions=outcome.versions, covered=covered)

        reference, eager = Reference(program, ()), self._results(program)
        if len(eager) != len(reference.expected):
            message = f"{NAME} gives {len(eager)} output(s), and the lowered program {len(reference.expected)}."
            return instead(failed(Failure("mismatch", "count"), f"{message} {_TRACING}")), None
        if wrong := list(map(_turned, reference.wrong(eager, tolerance))):
            cause, blamed = self._cause(reference, tolerance)
            message = f"The lowered program differs from {NAME} in {wrong[0]}. {cause}"
            return instead(failed(Failure.of_wrong(*wrong), message)), blamed
        # What the engine cannot compute is compared directly.
        rest = unjudged_in(outcome)
        direct = ((at, judge(each, eager[at], None, tolerance)) for at, each in rest.items() if each is not None)
        if wrong := [reference.fault(at, difference) for at, difference in direct if difference]:
            return instead(failed(Failure.of_wrong(*wrong))), None
        if any(each is None for each in rest.values()):
            return instead(unknown(outcome.message)), None
        return instead(Outcome("ok", f"It agrees with {NAME}.")), None

    def _results(self, program: Program) -> list[np.ndarray]:
        import jax

        args, kwargs = self._as_arrays()
        function = _private(self.function, program)
        try:
            with jax.disable_jit(), keeping_random_state():
                return _arrays(function(*args, **kwargs))
        except Exception as error:
            raise IrrunError(f"Without jit the function fails, so it is no reference: {summarize(error)}") from error

    def _as_arrays(self) -> tuple[list[Any], dict[str, Any]]:
        """The arguments as `jit` hands them on. The function could write to a NumPy array."""
        import jax

        static = sources.static_arguments(self.function, self.args, self.kwargs)

        def converted(key: int | str, value: Any) -> Any:
            return value if key in static else jax.tree.map(_as_array, value)

        named = {name: converted(name, value) for name, value in self.kwargs.items()}
        return [converted(index, value) for index, value in enumerate(self.args)], named

    def _cause(self, reference: Reference, tolerance: Tolerance) -> tuple[str, Node | None]:
        """A sentence on the layer at fault, and the node, if that is the lowering of one primitive."""
        import jax.extend

        function, call = sources.jitted(self.function), call_of(reference.program)
        if hasattr(function, "trace") and not (call and call.callbacks):  # Its jaxpr holds the user's own callbacks.
            closed = function.trace(*self.args, **self.kwargs).jaxpr
            static = sources.static_arguments(self.function, self.args, self.kwargs)
            given = jax.tree.leaves(without_static(static, *self._as_arrays()))
            if not reference.wrong(_arrays(_eagerly(jax.extend.core.jaxpr_as_fun(closed), given)), tolerance):
                return _TRACING, None
            if (equation := _wrongly_lowered(closed, given, tolerance)) is not None:
                place = jax.extend.source_info_util.summarize(equation.source_info)
                cause = f"The lowering of the primitive {equation.primitive} differs from its eager result, at {place}."
                return cause, _node_for(reference.program, equation.primitive.name, place)
        return "The fault is in tracing or lowering.", None


def eager_calls(source: Any, args: Any, inputs: Sequence[Any] | None, options: Mapping[str, Any]) -> list[EagerCall]:
    """One for each call of a JAX function. A PyTorch source has none, since eager is its reference anyway."""
    kwargs, every = options.get("kwargs"), [args] if inputs is None else inputs
    if sources.is_jax_function(source, every, kwargs):
        return [EagerCall(source, *sources.as_call(source, normalize_args(each), kwargs)) for each in every]
    if needs_export(source, every, kwargs):
        return []
    if not sources.is_jax_source(source) and format_of(read(source, trusted=options.get("trusted", False))).framework:
        return []
    raise IrrunError('reference="eager" needs code to call: a PyTorch source, or a JAX function that is not lowered.')


def against_eager(comparison: Comparison, calls: Sequence[EagerCall], tolerance: Tolerance) -> Comparison:
    """A backend's comparison on the programs of these calls, with the eager calls as its reference."""
    pairs = zip(calls, comparison.runs, strict=False)
    return Comparison([call.on_findings(findings_of(run), tolerance) for call, run in pairs])


def _private(function: Any, program: Program) -> Any:
    """A copy of the function, where its callbacks could change the user's objects."""
    call = call_of(program)
    if call is None or call.callbacks is None:
        return function
    try:
        return pickle.loads(pickle_by_value(function))
    except Exception as error:
        if not call.callbacks.io:
            return function
        raise IrrunError(
            f"The function has an io_callback, so it may be called only as a copy, which fails: {summarize(error)}"
        ) from error


def _wrongly_lowered(closed: Any, args: Sequence[Any], tolerance: Tolerance) -> Any:
    """The first equation of a jaxpr, innermost, whose own lowering gives other results than its eager run."""
    import jax
    from jax.extend import core

    values = dict(zip((*closed.jaxpr.constvars, *closed.jaxpr.invars), (*closed.consts, *args), strict=True))
    for equation in closed.jaxpr.eqns:
        read_ = list(dict.fromkeys(each for each in equation.invars if not isinstance(each, core.Literal)))
        made = [each for each in equation.outvars if not isinstance(each, core.DropVar)]
        alone = core.Jaxpr((), read_, made, [equation], equation.effects, closed.jaxpr.debug_info.with_unknown_names())
        run, given = core.jaxpr_as_fun(core.ClosedJaxpr(alone, ())), [values[each] for each in read_]
        results = _eagerly(run, given)
        with contextlib.suppress(IrrunError):
            if Reference(read(jax.jit(run), tuple(given)), ()).wrong(_arrays(results), tolerance):
                if equation.primitive.name not in ("jit", "pjit"):
                    return equation
                operands = [each.val if isinstance(each, core.Literal) else values[each] for each in equation.invars]
                return _wrongly_lowered(equation.params["jaxpr"], operands, tolerance) or equation
        values.update(zip(made, results, strict=True))
    return None


def _node_for(program: Program, primitive: str, place: str) -> Node | None:
    """The last node from that line, and if locations say so, from that primitive."""
    nodes = [node for node in program.entry.walk() if place.startswith(f"{node.origin.file}:{node.origin.line}:")]
    named = [node for node in nodes if primitive in format_of(program).location_name(node).split("/")]
    return next(reversed(named or nodes), None)


def _eagerly(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    import jax

    with jax.disable_jit():
        return function(*args)


def _as_array(leaf: Any) -> Any:
    import jax

    if isinstance(leaf, jax.Ref):
        raise IrrunError('reference="eager" takes no Ref among the arguments, since the call would write to it.')
    return leaf if isinstance(leaf, jax.Array) else jax.numpy.array(leaf)


def _arrays(results: Any) -> list[np.ndarray]:
    """As the lowered program gives them. There, the empty gradient of an integer is booleans."""
    import jax

    leaves = jax.tree.leaves(results)
    is_empty = [getattr(leaf, "dtype", None) == jax.dtypes.float0 for leaf in leaves]
    arrays = (np.zeros(x.shape, bool) if empty else _as_array(x) for x, empty in zip(leaves, is_empty, strict=True))
    return [as_passed(each, each.dtype) for each in arrays]


def _turned(wrong: Wrong) -> Wrong:
    """With the eager result as the expected one."""
    found = wrong.difference
    return replace(wrong, difference=replace(found, expected=found.actual, actual=found.expected))
