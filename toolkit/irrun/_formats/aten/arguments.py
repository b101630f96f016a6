"""Match the nested arguments of a PyTorch call to a program's flat inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree

from ..._graph.model import Value
from ..._graph.program import Program, signature_of
from ..._graph.signature import Call
from ..._graph.types import TensorType
from ..._guest.modules import Layout, is_object, taken_apart
from ..._support.errors import IrrunError
from ..inputs import in_order
from .expressions import guard_fails


def call_of(exported: torch.export.ExportedProgram, leaves: Sequence[Any]) -> Call:
    """How the module was called at export. A leaf is an input, or the constant that export fixed it to."""
    positional, keywords = _nested(iter(leaves), exported.call_spec.in_spec)
    calls = exported.module_call_graph
    names = (getattr(calls[0].signature, "forward_arg_names", None) or [])[: len(positional)] if calls else []
    if len(names) != len(positional):
        names = [f"argument {i}" for i in range(len(positional))]
    arguments = {**dict(zip(names, positional, strict=True)), **keywords}
    guards = tuple(getattr(exported, "_guards_code", ()))
    return Call(tuple(filter(_is_input, leaves)), arguments, guards)


def _nested(leaves: Iterator[Any], spec: _pytree.TreeSpec) -> Any:
    """`tree_unflatten`, with a dict or a list in place of an object, which may take nothing but tensors."""
    if spec.is_leaf():
        return next(leaves)
    children = [_nested(leaves, child) for child in spec.children()]
    if isinstance(spec.context, Layout):
        return {**dict(zip(spec.context.names, children, strict=True)), Layout: spec.context}
    if spec.type in _pytree.BUILTIN_TYPES or dataclasses.is_dataclass(spec.type):
        return _pytree.SUPPORTED_NODES[spec.type].unflatten_fn(children, spec.context)
    return children


def flatten(call: Call, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """One value for each of the program's inputs, from arguments that are nested as they were at export."""
    expected = call.arguments
    if len(args) > len(expected):
        raise IrrunError(f"The program takes {len(expected)} argument(s) ({', '.join(expected)}), not {len(args)}.")
    given = dict(zip(expected, args, strict=False))
    if twice := [name for name in kwargs if name in given]:
        raise IrrunError(f"Argument {twice[0]} was given both by position and by name.")
    # An argument that export fixed need not be repeated.
    fixed = {key: tree for key, tree in expected.items() if not _pytree.tree_any(_is_input, tree)}
    found: list[Any] = []
    _match(expected, {**fixed, **given, **kwargs}, "", found)
    return found


def matched(program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
    """The given value for each input. Takes the arguments as the module did, or one for each of the flat inputs."""
    call = signature_of(program).call
    names = [value.name for value in program.entry.inputs]
    by_name = isinstance(args, Mapping)
    is_flat = (
        not kwargs
        and (set(args) == set(names) if by_name else len(args) == len(names))
        and all(map(_is_flat, program.entry.inputs, [args[name] for name in names] if by_name else args))
    )
    if call is None or is_flat:
        return in_order(program.entry.inputs, args, kwargs)
    return flatten(call, (), {**args, **(kwargs or {})}) if by_name else flatten(call, args, kwargs or {})


def _is_flat(value: Value, given: Any) -> bool:
    return isinstance(given, torch.Tensor | np.ndarray if isinstance(value.type, TensorType) else int | float)


def broken_guard(call: Call, flat: Sequence[Any]) -> str | None:
    """A guard that these inputs break: the module would take another path, and the graph would be silently wrong."""
    if not call.guards:
        return None
    sizes = {value.name: getattr(given, "shape", given) for value, given in zip(call.inputs, flat, strict=False)}
    arguments = _pytree.tree_map_only(Value, lambda value: sizes.get(value.name), call.arguments)
    # Export assumes `!= 1` of every size that might broadcast, and its graphs hold without.
    return next((each for each in call.guards if not each.endswith("!= 1") and guard_fails(each, arguments)), None)


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, Value)


def _match(expected: Any, given: Any, place: str, found: list[Any]) -> None:
    if isinstance(expected, Value):
        found.append(given)
    elif isinstance(expected, dict) and Layout in expected:
        if not is_object(given):
            raise IrrunError(f"{place} must be a {expected[Layout].fixed[''].__name__}, as it was at export.")
        parts, layout = taken_apart(given)
        if (path := layout.difference(expected[Layout])) is not None:
            raise IrrunError(
                f"{place} differs in its {path or 'class'} from the one at export. Load the module again with it."
            )
        for name, part in parts.items():
            _match(expected[name], part, f"{place}.{name}", found)
    elif isinstance(expected, Mapping):
        if not isinstance(given, Mapping) or set(given) != set(expected):
            got = list(given) if isinstance(given, Mapping) else type(given).__name__
            raise IrrunError(f"{place or 'The program'} takes {list(expected)}, but was given {got}.")
        for key in expected:
            _match(expected[key], given[key], f"{place}[{key!r}]" if place else f"Argument {key}", found)
    elif _pytree.tree_is_leaf(expected):
        given = given.item() if isinstance(given, np.ndarray) and not given.ndim else given  # From an .npz file.
        is_number = isinstance(expected, float | complex)
        is_same = given is expected or (is_number and repr(given) == repr(expected))  # NaN is not equal to itself.
        if isinstance(given, torch.Tensor | np.ndarray) or not (is_same or given == expected):
            raise IrrunError(f"{place} was fixed to {expected!r} at export. To change it, load the module again.")
    else:
        ours, theirs = (_pytree.tree_leaves(tree, lambda x, top=tree: x is not top) for tree in (expected, given))
        if _pytree.tree_is_leaf(given) or len(ours) != len(theirs):
            raise IrrunError(f"{place} must be a {type(expected).__name__} of {len(ours)} items, as it was at export.")
        for index, pair in enumerate(zip(ours, theirs, strict=True)):
            _match(*pair, f"{place}[{index}]", found)
