"""What an ATen schema says of a node: its arguments' names, what it writes, what its results alias."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

import torch

from ..._graph.model import Node, Operand, Token
from ..._guest.fx import resolve

_UNINITIALISED = {
    *("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"),
    *("resize_", "resize_as_"),
}

# Ops that can return their first argument, or a view of it, although their schemas do not say so.
_UNDECLARED_VIEWS = {
    *("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout", "type_as", "sum_to_size"),
    *(
        "_unsafe_view",
        "unsafe_chunk",
        "unsafe_split",
        "unsafe_split_with_sizes",
        "atleast_1d",
        "atleast_2d",
        "atleast_3d",
    ),
}

# Ops that torch tags as random although one of these arguments, when false or zero, turns the randomness off.
_RANDOMNESS_SWITCHES = ("train", "training", "dropout_p", "dropout")


def schema_of(op: str) -> Any:
    """The op's schema. None for Python functions, higher-order ops and ops that this torch lacks."""
    try:
        target = resolve(op)
    except LookupError:
        return None
    return target._schema if isinstance(target, torch._ops.OpOverload) else None


class Parameter(NamedTuple):
    name: str
    kwarg_only: bool
    default: Any


@cache
def parameters(op: str) -> list[Parameter]:
    """The schema's arguments, but for `out`. Defaults are spelled as a node's attributes are."""
    return [Parameter(a.name, a.kwarg_only, _default(a)) for a in schema_of(op).arguments if not a.is_out]


def _default(argument: Any) -> Any:
    """Schemas give enumerations as their C++ numbers."""
    default, kind = argument.default_value, str(argument.real_type)
    if isinstance(default, int) and "ScalarType" in kind:
        return Token("dtype", {4: "int64", 6: "float32"}[default])
    if isinstance(default, int) and "MemoryFormat" in kind:
        return Token("memory_format", ("contiguous_format", "preserve_format")[default])
    if isinstance(default, int) and "Layout" in kind:
        return Token("layout", "strided")
    return tuple(default) if isinstance(default, list) else default


@cache
def out_names(op: str) -> list[str]:
    return [argument.name for argument in schema_of(op).arguments if argument.is_out]


@cache
def functional_twins(op: str) -> list[str]:
    """For `add_.Tensor` and `add.out`, the overloads of `add` that take the same arguments and write nothing."""
    ours = schema_of(op)
    if ours is None or not ours.is_mutable:
        return []
    namespace, name, _ = op.split(".")
    name = name.replace("__i", "__", 1) if name.endswith("__") else name.removesuffix("_")
    packet = getattr(getattr(torch.ops, namespace), name, None)

    def outline(of: Any) -> tuple[list[tuple[str, bool]], int]:
        return [(str(each.type), each.kwarg_only) for each in of.arguments if not each.is_out], len(of.returns)

    overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
    return [str(o) for o in overloads if not o._schema.is_mutable and outline(o._schema) == outline(ours)]


def call_arguments(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """The node's attributes as the positional and keyword arguments of a call."""
    kwargs = dict(node.attrs)
    schema = schema_of(node.op)
    if schema is None:
        return list(kwargs.pop("args", ())), kwargs
    args = []
    for argument in schema.arguments:
        if argument.kwarg_only or argument.name not in kwargs:
            break
        args.append(kwargs.pop(argument.name))
    return args, kwargs


def is_packed(node: Node) -> bool:
    """Whether calling the op gives a sequence of the node's results, and not the one result itself."""
    if schema_of(node.op) is None:
        return node.op.startswith("higher_order.") or len(node.outputs) > 1
    return returns_sequence(node.op)


@cache
def returns_sequence(op: str) -> bool:
    """Whether an op that has a schema returns several results, or a list."""
    schema = schema_of(op)
    return len(schema.returns) > 1 or any(isinstance(result.type, torch.ListType) for result in schema.returns)


def operands_in(attribute: Any) -> Iterator[int]:
    if isinstance(attribute, Operand):
        yield attribute.index
    elif isinstance(attribute, tuple):
        for item in attribute:
            yield from operands_in(item)


def written_arguments(target: Any, attrs: Mapping[str, Any]) -> list[str]:
    if torch.Tag.inplace_view in target.tags:  # `t_` and its kin change the view; later nodes use the result.
        return []
    names = [argument.name for argument in target._schema.arguments if argument.is_write]
    updates_statistics = attrs.get("training") or attrs.get("use_input_stats") or "update_stats" in target.name()
    if updates_statistics and not any(word in target.name() for word in ("functional", "backward")):
        names += ["running_mean", "running_var"]  # The schemas of the norms leave this write out.
    return [name for name in dict.fromkeys(names) if attrs.get(name) is not None]


def aliased_arguments(target: Any, result: int) -> list[str]:
    """The arguments that a result may share storage with."""
    schema = target._schema
    if target._opname in _UNDECLARED_VIEWS:
        return [schema.arguments[0].name]
    info = schema.returns[min(result, len(schema.returns) - 1)].alias_info
    if info is None:
        return []
    return [
        argument.name
        for argument in schema.arguments
        # A list of views, `Tensor(a)[]`, shows an empty set.
        if argument.alias_info and (not info.before_set or argument.alias_info.before_set & info.before_set)
    ]


def instability(target: Any, attrs: Mapping[str, Any]) -> Literal["random", "uninitialised"] | None:
    if target._opname in _UNINITIALISED:
        return "uninitialised"
    if torch.Tag.nondeterministic_seeded not in target.tags:
        return None
    for argument in target._schema.arguments:
        value = attrs.get(argument.name, argument.default_value)
        switch = argument.name in _RANDOMNESS_SWITCHES or (argument.name == "p" and "dropout" in target._opname)
        if switch and value is not None and not value:
            return None
    return "random"
