"""Programs and settings that differ from a culprit's in one way, and what the backend makes of them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ..._compilers.backend import Backend, switches_of, takes_option, with_options
from ..._compilers.compiler import setting_of
from ..._compilers.references import WrongGradient, as_one_graph
from ..._compilers.session import Session
from ..._compilers.steps import varying_axes
from ..._dialects.hlo.attributes import TRANSLATIONS
from ..._dialects.registry import KERNELS
from ..._engine.retype import with_static_sizes, with_types
from ..._graph import storage
from ..._graph.analysis import dtypes_in
from ..._graph.cutting import Cut, is_bounded
from ..._graph.model import Function, Node, Value
from ..._graph.program import (
    Program,
    arguments_of,
    as_forward,
    as_only_call,
    derive,
    format_of,
    signature_of,
    trained_in,
    with_signature,
)
from ..._graph.roles import essential_nodes
from ..._graph.types import TensorType, Type, abbreviate, dtype_named, is_inexact
from ..._judge.outcome import Outcome, clears, failure_of, first_line, wrong_in
from ..._runner.payload import compilable
from ..._support.cancel import Token
from ..._support.errors import IrrunError
from ..._support.files import NoRoom
from ..._support.markdown import inline
from ..scope import Scope

_MOST_OF_A_KIND = 8
# How much further out of tolerance a wrong number must be for a narrower dtype still to show it.
_COARSER = {"float32": 1e4, "float16": 4e2}
_ALTERNATIVES = {
    "float64": ("float32",),
    "float32": ("float64", "float16"),
    "float16": ("float32",),
    "bfloat16": ("float32",),
    "int64": ("int32",),
    "int32": ("int64",),
}


@dataclass(frozen=True)
class Neighbour:
    """A culprit with one thing changed.

    `change` goes after "with". `cure` is what to say if it passes, and a low `rank` says that first.
    """

    change: str
    cure: str
    rank: int
    make: Callable[[], Program]
    options: Mapping[str, Any] = field(default_factory=dict)
    is_part: bool = False  # One op of several. It is no news that it passes.


def neighbours(program: Program, backend: Backend, outcome: Outcome, watched: Collection[str]) -> Iterator[Neighbour]:
    scope = Scope(program)

    def cut(wanted: Cut) -> Callable[[], Program]:
        return lambda: scope.apply(scope.closed(wanted), watched)

    yield from _calls(program, outcome)
    yield from _inputs_as_constants(program)
    yield from _constants_as_inputs(scope)
    cure = "Fails only while shapes are dynamic; making them static cures it."
    if not format_of(program).is_module:
        if static := with_static_sizes(program):
            yield Neighbour("static shapes", cure, 1, lambda: static)
    elif any(isinstance(value.type, TensorType) and value.type.is_dynamic for value in program.entry.inputs):
        yield Neighbour("static shapes", cure, 1, cut(replace(scope.whole, static=True)))
    yield from _layouts(program)
    yield from _dtypes(program, outcome)
    for change, cure, options in _switched(backend, program):
        yield Neighbour(change, cure, 1, lambda: program, options)
    yield from _intermediates(program)
    ops = essential_nodes(program)
    positions = [position for position, node in enumerate(program.nodes) if node in ops]
    for position in positions if 1 < len(positions) <= _MOST_OF_A_KIND else ():
        node, alone = program.nodes[position], scope.whole.only([position])
        if set(positions) & scope.closed(alone).keep == {position}:
            yield Neighbour(f"{inline(node.op)} ({inline(node.name)}) alone", "", 9, cut(alone), is_part=True)


def _calls(program: Program, outcome: Outcome) -> Iterator[Neighbour]:
    if signature_of(program).is_second_call:
        inputs = "these sizes" if varying_axes(program) else "these values"
        cure = f"Fails only after a call on other inputs; compiling it for {inputs} cures it."
        yield Neighbour("no earlier call", cure, 0, partial(as_only_call, program))
    if trained_in(program):
        cure = "Its forward and backward ops are right as one graph, which points to how the two are split or saved."
        yield Neighbour("forward and backward as one graph", cure, 1, partial(as_one_graph, program))
    is_gradient = any(isinstance(each, WrongGradient) for each in wrong_in(outcome)[:1])
    if signature_of(program).trainable is not None and not is_gradient:
        cure = "Fails only while gradients are on; `torch.no_grad()` cures it."
        yield Neighbour("gradients off", cure, 1, partial(as_forward, program))


def _inputs_as_constants(program: Program) -> Iterator[Neighbour]:
    entry, args = program.entry, arguments_of(program)
    written = {node.inputs[index].name for node in entry.nodes for index in node.writes}

    def make(index: int) -> Program:
        value, content = entry.inputs[index], args[index]
        body = with_types(program, lambda each: _sized(each.type, content) if each == value else each.type).entry
        inputs, rest = (each[:index] + each[index + 1 :] for each in (body.inputs, args))
        constants = {**_constants(program), value.name: content}
        return derive(program, entry=replace(body, inputs=inputs), constants=constants, args=rest)

    # A constant has its sizes, so one in place of dynamic data would be two changes.
    fit = [
        (index, value, content)
        for index, (value, content) in enumerate(zip(entry.inputs, args, strict=True))
        if isinstance(content, np.ndarray | int | float) and value.name not in written and not is_bounded(value)
        if first_use(entry, value.name) and (_is_integral(content) or _sized(value.type, content) == value.type)
    ]
    for index, value, content in _likeliest(fit):
        name, whose = _named(program, value)
        cure, rank = f"Fails only while {name} is a run-time input{whose}; making it a constant cures it.", 0
        if not _is_integral(content):
            rank = 3
            if len(entry.inputs) == 1:
                why = "perhaps only because the whole program can then be folded"
                cure, rank = f"The failure goes away with no run-time input at all, {why}.", 8
        yield Neighbour(f"{name}{whose} as a constant", cure, rank, partial(make, index))


def _constants_as_inputs(scope: Scope) -> Iterator[Neighbour]:
    program, entry = scope.program, scope.program.entry

    def make(value: Value, content: np.ndarray) -> Program:
        nodes = tuple(node for node in entry.nodes if value not in node.outputs)
        constants = {name: each for name, each in _constants(program).items() if name != value.name}
        body, args = replace(entry, inputs=(*entry.inputs, value), nodes=nodes), (*arguments_of(program), content)
        return derive(program, entry=body, constants=constants, args=args)

    found = [(value, program.constants[value.name]) for value in entry.captures]
    for node, results in zip(entry.nodes, scope.results, strict=True):
        found += zip(node.outputs, results, strict=True) if node.role == "constant" else ()
    fit = [
        (index, value, content)
        for index, (value, content) in enumerate(found)
        if isinstance(content, np.ndarray) and first_use(entry, value.name)
    ]
    for _, value, content in _likeliest(fit):
        name, whose = _named(program, value)
        cure = f"Fails only while {name} is a constant{whose}; making it a run-time input cures it."
        yield Neighbour(f"{name}{whose} as a run-time input", cure, 3, partial(make, value, content))


def _layouts(program: Program) -> Iterator[Neighbour]:
    """Each input that is strided or shares its storage as a plain copy, where a compiler can tell the difference."""
    args = arguments_of(program) if format_of(program).has_strides else ()
    arrays = [each for each in args if isinstance(each, np.ndarray) and each.size]
    roots = [id(storage.root(each)) for each in arrays]
    for index, array in enumerate(args):
        if not any(array is each for each in arrays):
            continue
        is_shared = roots.count(id(storage.root(array))) > 1
        name, whose = _named(program, program.entry.inputs[index])
        make = partial(derive, program, args=(*args[:index], array.copy(), *args[index + 1 :]))
        if not array.flags.c_contiguous:
            state = f"has the strides {storage.strides(array)}{whose}"
            yield Neighbour(
                f"{name}{whose} contiguous", f"Fails only while {name} {state}; making it contiguous cures it.", 1, make
            )
        elif is_shared or storage.offset(array):
            state = "shares its storage with another input" if is_shared else "starts inside its storage"
            yield Neighbour(
                f"{name}{whose} cloned",
                f"Fails only while {name} {state}{whose}; a contiguous clone cures it.",
                1,
                make,
            )


def _dtypes(program: Program, outcome: Outcome) -> Iterator[Neighbour]:
    excess = wrong[0].difference.excess if (wrong := wrong_in(outcome)) else np.inf
    for old in dtypes_in(program.entry):
        for new in _ALTERNATIVES.get(old, ()):
            if dtype_named(new).itemsize < dtype_named(old).itemsize and excess < _COARSER.get(new, 0):
                continue
            cure = f"Depends on the dtype {old} ({abbreviate(old)}); {new} ({abbreviate(new)}) in its place cures it."
            rank = 5 if old in ("float32", "int32") else 2  # That a rare dtype takes another path says little.
            yield Neighbour(
                f"{new} in place of {old}", cure, rank, partial(format_of(program).with_dtype, program, old, new)
            )


def _intermediates(program: Program) -> Iterator[Neighbour]:
    entry, ops = program.entry, essential_nodes(program)
    read = {value.name for node in entry.nodes for value in node.reads}
    hidden = [
        value
        for node in entry.nodes
        for value in node.outputs
        if node in ops and value.name in read and value not in entry.outputs and isinstance(value.type, TensorType)
    ]
    if hidden:
        make = partial(derive, program, entry=replace(entry, outputs=(*entry.outputs, *hidden)))
        cure = "Returning the values between the ops too cures it, which points to a fusion or a rewrite of them."
        yield Neighbour("every intermediate returned", cure, 4, make)


def _sized(type: Type, content: Any) -> Type:
    return replace(type, shape=content.shape) if isinstance(type, TensorType) else type


def _constants(program: Program) -> dict[str, Any]:
    return {value.name: program.constants[value.name] for value in program.entry.captures}


def _is_integral(content: Any) -> bool:
    return not is_inexact(np.asarray(content).dtype)


def _likeliest(found: list[tuple[int, Value, Any]]) -> list[tuple[int, Value, Any]]:
    """Axes, sizes and indices are what compilers need to know ahead of time."""
    return sorted(found, key=lambda each: (not _is_integral(each[2]), np.size(each[2])))[:_MOST_OF_A_KIND]


def _named(program: Program, value: Value) -> tuple[str, str]:
    """The value's name in its op's specification, and an aside that says which value that is."""
    if (use := first_use(program.entry, value.name)) is None:
        return inline(value.name), ""
    node, operand = use[0], operand_name(program, *use)
    if operand in ("", value.name):
        return inline(value.name), f" (an operand of {inline(node.op)})"
    return inline(operand), f" ({inline(value.name)}, an operand of {inline(node.op)})"


def _switched(backend: Backend, program: Program) -> Iterator[tuple[str, str, Mapping[str, Any]]]:
    """For each switch: the change, the sentence for when it is a cure, and its options."""
    for switch in switches_of(backend, program):
        verb = "Turning" if switch.name.endswith((" off", " on")) else "Switching to"
        yield switch.name, f"{verb} {switch.name} cures it: {inline(setting_of(switch))}.", switch.options


def first_use(function: Function, name: str) -> tuple[Node, int] | None:
    """The first op that takes the value `name`, and as which operand. Calls are looked into."""
    for node in function.walk():
        for index in (index for index, value in enumerate(node.inputs) if value.name == name):
            if node.role == "op" and node.op != "torch.prim.ListConstruct":
                return node, index
            if node.regions and len(node.regions[0].inputs) == len(node.inputs):
                found = first_use(node.regions[0], node.regions[0].inputs[index].name)
            else:
                found = first_use(function, node.outputs[0].name) if node.outputs else None
            if found:
                return found
    return None


def operand_name(program: Program, node: Node, index: int) -> str:
    """The name of a node's operand, or nothing where that is not known."""
    names = format_of(program).operand_names(node)
    return _in_kernel(node, index) if names is None else _at(names, index)


def _in_kernel(node: Node, index: int) -> str:
    """StableHLO's kernels take their parameters' names from its specification, and HLO shares them."""
    dialect, _, name = node.op.partition(".")
    if dialect == "hlo":
        name = TRANSLATIONS[name][0] if name in TRANSLATIONS else name.replace("-", "_")
    kernel = KERNELS.get(f"stablehlo.{name}") if dialect in ("stablehlo", "mhlo", "hlo") else None
    parameters = list(inspect.signature(kernel.function).parameters.values())[1:] if kernel else []
    names = [each.name for each in parameters if each.kind is not each.KEYWORD_ONLY]
    if names != ["operands"]:
        return _at(names, index)
    # Element-wise ops share kernels. Those with regions divide their operands in their own ways.
    return "" if node.regions else _at({1: ["operand"], 2: ["lhs", "rhs"]}.get(len(node.inputs), []), index)


def _at(names: list[str], index: int) -> str:
    """The last parameter may stand for any number of operands."""
    return names[min(index, len(names) - 1)] if names else ""


# A verifier knows type constraints that irrun's readers do not check.
_ILL_TYPED = re.compile(r"' op (?:operand|result) #\d+ must be|INVALID_GRAPH")


@dataclass(frozen=True)
class Finding:
    neighbour: Neighbour
    outcome: Outcome
    is_same: bool  # Whether it fails as the culprit does.
    is_cured: bool


class Probe:
    """`attempts` counts the backend's calls. `like` is the search's session, whose budget does not apply here."""

    def __init__(self, like: Session, program: Program, outcome: Outcome) -> None:
        self._like, self._outcome = like, outcome
        self._session = self._session_for(program, {})
        self._reference = self._session.reference(program)
        sent = signature_of(self._session.compilable(program))  # The backend may make only a plain call of it.
        called = with_signature(program, is_second_call=sent.is_second_call, trainable=sent.trainable)
        self.program = compilable(called, self._session.compiler.numbers)
        self.attempts = 0
        self.untried: list[str] = []  # A sentence for each switch that could not be tried.

    def repeat(self) -> Outcome | None:
        """What the culprit itself gives now, if that is no longer its failure. Then anything would seem a cure."""
        outcome = self._check(self._session, self.program)
        return None if self._is_same(outcome) else outcome

    def findings(self) -> Iterator[Finding]:
        for neighbour in neighbours(self.program, self._like.backend, self._outcome, self._like.watched):
            try:
                program = neighbour.make()
                if neighbour.options:
                    outcome = self._check(self._session_for(program, dict(neighbour.options)), program)
                elif self._is_fair(program):
                    outcome = self._check(self._session, program)
                else:
                    continue
            except NoRoom:
                raise
            except IrrunError as error:  # It is no valid program, or the backend has no such switch.
                if neighbour.options:
                    why = str(error).partition("\n")[0]
                    self.untried.append(f"Not tried: {neighbour.change}. {why}")
                continue
            is_same = self._is_same(outcome)
            if is_same or not _ILL_TYPED.search(first_line(outcome)):
                yield Finding(neighbour, outcome, is_same, clears(outcome, self._outcome))

    def _session_for(self, program: Program, options: dict[str, object]) -> Session:
        backend = self._like.backend
        if unknown := [name for name in options if not takes_option(backend, name)]:
            raise IrrunError(f"The steps of {backend.name} take no option {inline(unknown[0])}.")
        session = self._like.variant(with_options(backend, **options), program, Token())
        session.watched = self._like.watched
        return session

    def _check(self, session: Session, program: Program) -> Outcome:
        with session:
            outcome = session.check(program)
        self.attempts += 1
        return outcome

    def _is_fair(self, program: Program) -> bool:
        """Whether it is another program than the culprit, no less valid, and no less open to comparison."""
        ours, format = self.program, format_of(program)
        if not format.is_module:
            is_called_alike = signature_of(program).is_second_call == signature_of(ours).is_second_call
            if is_called_alike and format.for_compiler(program) == format_of(ours).for_compiler(ours):
                return False
            if len(format.read_back(program).problems) > len(ours.problems):
                return False
        return len(self._session.reference(program).failed) <= len(self._reference.failed)

    def _is_same(self, outcome: Outcome) -> bool:
        ours = failure_of(self._outcome)
        return ours is not None and ours.same_as(failure_of(outcome), any_dtype=True)
