"""Give a program other sizes. The types that follow from them are found by running it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from .._graph.analysis import Dependencies
from .._graph.bodies import rebuilt
from .._graph.model import Function, Value
from .._graph.ops import info
from .._graph.program import Program, derive, format_of, with_fixed_arguments
from .._graph.types import Dim, TensorType, TupleType, Type, UnrankedType
from .._support.errors import RunError
from .observer import Observer


def with_static_sizes(program: Program) -> Program | None:
    """Each dynamic size as it is on the inputs, unless it is bounded or hangs on data. None if nothing changes."""
    is_static = all(isinstance(value.type, TensorType) and not value.type.is_dynamic for value in program.entry.inputs)
    if is_static and not format_of(program).declares_types:
        return None  # Its other types are mostly inferred, and not written.
    program = with_fixed_arguments(program)
    seen = Observer.after_running(program)
    nodes = enumerate(program.nodes)
    unsure = (position for position, node in nodes if node in seen.failed or info(node).sized_by_data)
    open_ended = Dependencies(program.entry).tainted_from(positions=unsure)

    def fixed(value: Value) -> Type:
        shapes = seen.shapes.get(value.name, ())
        return (
            _sized(value.type, *shapes, static=True)
            if len(shapes) == 1 and value.name not in open_ended
            else value.type
        )

    edited = with_types(program, fixed)
    return None if edited.entry is program.entry else edited


def resized(
    program: Program, size: Callable[[int], int], failing: set[str], patience: float, vetted: set[str]
) -> tuple[Program, Observer] | None:
    """For a program whose inputs, constants and attributes have each `size` already: the types that go with them.

    Also gives the run that showed them. None if the reference fails on a node not named in `failing`.
    `patience` and `vetted` are as for an `Observer`.
    """
    guessed = with_types(program, lambda value: _mapped(value.type, size))
    try:
        seen = Observer.after_running(
            with_types(guessed, lambda value: _loose(value.type), always=True), patience, vetted=vetted
        )
    except RunError:
        return None
    if any(node.name not in failing for node in seen.failed):
        return None

    def derived(value: Value) -> Type:
        found = seen.shapes.get(value.name, ())
        return _sized(value.type, *found, static=False) if len(found) == 1 else value.type

    return with_types(guessed, derived), seen


def with_types(program: Program, type_for: Callable[[Value], Type], *, always: bool = False) -> Program:
    """What keeps its types stays the same object, unless `always`."""

    def edited(owner: Any) -> Any:
        old = owner.inputs, owner.outputs
        new = tuple(
            tuple(Value(value.name, type_for(value)) if value.name else value for value in each) for each in old
        )
        return replace(owner, inputs=new[0], outputs=new[1]) if always or new != old else owner

    def edit(function: Function) -> Function:
        nodes = tuple(map(edited, function.nodes))
        return edited(function if nodes == function.nodes else replace(function, nodes=nodes))

    entry = rebuilt(program.entry, edit)
    return program if entry is program.entry else derive(program, entry=entry)


def _sized(type: Type, shape: Any, *, static: bool) -> Type:
    if isinstance(type, TupleType) and shape is not None and len(shape) == len(type.items):
        return TupleType(tuple(_sized(item, each, static=static) for item, each in zip(type.items, shape, strict=True)))
    if isinstance(type, UnrankedType) and static and type.dtype and shape is not None:
        return TensorType(type.dtype, shape)
    if not isinstance(type, TensorType) or shape is None or len(shape) != len(type.shape):
        return type

    def sized(dim: int | Dim, size: int) -> int | Dim:
        if isinstance(dim, Dim) and (not static or (dim.symbol == "?" and dim.upper is not None)):
            return _hinted(dim, size)
        return size

    return replace(type, shape=tuple(map(sized, type.shape, shape)))


def _hinted(dim: Dim, size: int) -> Dim:
    """A dimension that was traced at another size. Its least size, or its formula, may not hold for this one."""
    if dim.hint in (None, size):
        return dim
    if not dim.symbol.isidentifier():
        return Dim(hint=size)
    return replace(dim, lower=dim.lower if dim.lower <= size else 0, hint=size)


def _mapped(type: Type, size: Callable[[int], int]) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple(_mapped(item, size) for item in type.items))
    if isinstance(type, TensorType):
        shape = (_hinted(dim, size(dim.hint or 0)) if isinstance(dim, Dim) else size(dim) for dim in type.shape)
        return replace(type, shape=tuple(shape))
    return type


def _loose(type: Type) -> Type:
    """A kernel that takes its sizes from the type still gets them, and any other may depart from them."""
    if isinstance(type, TupleType):
        return TupleType(tuple(map(_loose, type.items)))
    return replace(type, binding=False) if isinstance(type, TensorType) else type
