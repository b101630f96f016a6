"""What the torch dialect's ops say of its values: which tensors are written or shared, and the names of sizes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from ..._graph.analysis import Dependencies
from ..._graph.model import Function, Node, Value
from ..._graph.types import Dim, TensorType
from .tree import Spelled

# The ops whose result may share storage with their first operand. A test holds this list against ATen's schemas.
_VIEW_NAMES = """adjoint alias alpha_dropout as_strided as_tensor atleast_1d atleast_2d atleast_3d broadcast_in_dim
broadcast_to chunk collapse_view conj _conj contiguous cpu cuda data derefine detach diagonal dropout dsplit expand
expand_as feature_alpha_dropout feature_dropout flatten hsplit imag lift lift_fresh linalg_diagonal matrix_H mH
moveaxis movedim mT narrow numpy_T permute pin_memory positive ravel real reshape _reshape_alias reshape_as
resolve_conj resolve_neg select slice slice_inverse split split_dim split_with_sizes squeeze sum_to_size swapaxes
swapdims t tensor_split tensor_static_info_cast to transpose type_as unbind unchecked_cast unflatten unfold
unsafe_chunk unsafe_split unsafe_split_with_sizes _unsafe_view unsqueeze view view_as view_as_complex view_as_real
view_of vsplit"""
VIEWS = frozenset(_VIEW_NAMES.split())
_IN_PLACE = re.compile(r"torch\.aten\.(?:\w*[^_]_|__i(?:and|or|xor|[lr]shift)__)(?:\.\w+)?")
_TO_OUT = re.compile(r"torch\.aten\.\w+\.(?:\w+_)?out")
_HOLDS_MUTABLE = re.compile(r"!torch\.(?:list|tuple|dict|optional<\w+<).*\btensor\b")

_RESULTS = re.compile(r"affine_map<.*?->\((.*)\)>")
_LINEAR = re.compile(r"s(\d{1,9})(?:\*([1-9]\d{0,8}))?(?:([+-])(\d{1,9}))?")
_UNBOUNDED = 2**62


def with_effects(
    inputs: Sequence[Value], nodes: list[Node], results: Sequence[Value], types: Mapping[str, Spelled]
) -> list[Node]:
    """The nodes, marked with what they write and share.

    The engine follows a write to the views in the same body, so one that would reach further is refused.
    """

    def is_mutable(value: Value) -> bool:
        return value.name in types and types[value.name].text.startswith(("!torch.tensor", "!torch.optional<tensor"))

    def holds_mutable(value: Value) -> bool:
        return value.name in types and bool(_HOLDS_MUTABLE.match(types[value.name].text))

    read = {types[value.name].text: value for node in nodes for value in node.reads if value.name in types}
    by_op = {node.op: node for node in nodes if node.inputs}
    if not any(map(_targets, by_op.values())) and not any(is_mutable(v) or holds_mutable(v) for v in read.values()):
        return nodes
    last_read = {value.name: position for position, node in enumerate(nodes) for value in node.reads}
    last_read.update((value.name, len(nodes)) for value in results)
    shared = {value.name for node in nodes if _is_view(node) for value in (node.inputs[0], *node.outputs)}
    shared.update(value.name for value in Function("", tuple(inputs), tuple(nodes), ()).captures)
    held_until = max((last_read.get(value.name, -1) for value in inputs if holds_mutable(value)), default=-1)
    marked = []
    for position, node in enumerate(nodes):
        refusal = ""
        for target in (node.inputs[index] for index in _targets(node)):
            if not is_mutable(target) and (last_read[target.name] > position or target.name in shared):
                refusal = f"It would write to {target.name}, but a !torch.vtensor cannot change."
            elif is_mutable(target) and held_until > position:
                refusal = "It writes to a !torch.tensor while a list or tuple of those is in use."
        if any(is_mutable(v) or holds_mutable(v) for v in node.reads) and any(map(_writes_outside, node.regions)):
            refusal = "irrun does not follow a write inside a region or a call to a !torch.tensor outside it."
        held_until = max([held_until, *(last_read.get(v.name, -1) for v in node.outputs if holds_mutable(v))])
        marked.append(_marked(node, refusal, is_mutable, lambda value: "vtensor" in types[value.name].text))
    return marked


def _marked(node: Node, refusal: str, is_mutable: Callable[[Value], bool], is_value: Callable[[Value], bool]) -> Node:
    writes = tuple(index for index in _targets(node) if is_mutable(node.inputs[index]))
    sources = writes or ((0,) if _is_view(node) and is_mutable(node.inputs[0]) else ())
    aliases = tuple((0, index) for index in sources if node.outputs and not is_value(node.outputs[0]))
    if not (writes or aliases or refusal):
        return node
    return replace(node, writes=writes, aliases=aliases, refusal=node.refusal or refusal)


def _targets(node: Node) -> tuple[int, ...]:
    """The operands that the op's name says it writes."""
    if not node.inputs or not node.op.startswith("torch."):
        return ()
    if node.op == "torch.overwrite.tensor.contents" or _TO_OUT.fullmatch(node.op):
        return (len(node.inputs) - 1,)
    return (0,) if _IN_PLACE.fullmatch(node.op) else ()


def _is_view(node: Node) -> bool:
    dialect, *parts = node.op.split(".")
    return dialect == "torch" and bool(node.inputs and parts) and parts[min(1, len(parts) - 1)] in VIEWS


@lru_cache(maxsize=64)  # A function may have many callers.
def _writes_outside(region: Function) -> bool:
    """Whether it may write to a tensor that it did not itself make as a copy."""
    dependencies = Dependencies(region)
    own = {node.outputs[0].name for node in region.nodes if node.op == "torch.copy.to_tensor" and node.outputs}
    return any(base not in own for base in dependencies.writers)


def with_symbols(inputs: Sequence[Value], nodes: Sequence[Node]) -> list[Value]:
    """The inputs with names and ranges for their dynamic sizes, which arguments then have to fit."""
    symbols = {node.outputs[0].name: node for node in nodes if node.op == "torch.symbolic_int" and node.outputs}
    binds = {node.inputs[0].name: node for node in nodes if node.op == "torch.bind_symbolic_shape" and node.inputs}
    named = []
    for value in inputs:
        bind = binds.get(value.name)
        found = bind and _RESULTS.fullmatch("".join(str(bind.attrs.get("shape_expressions")).split()))
        if bind and found and isinstance(value.type, TensorType) and found[1].count(",") + 1 == len(value.type.shape):
            operands = [symbols.get(each.name) for each in bind.inputs[1:]]
            pairs = zip(value.type.shape, found[1].split(","), strict=True)
            shape = tuple(_dim(text, operands) if isinstance(size, Dim) else size for size, text in pairs)
            value = Value(value.name, replace(value.type, shape=shape))
        named.append(value)
    return named


def _dim(expression: str, symbols: Sequence[Node | None]) -> Dim:
    found = _LINEAR.fullmatch(expression)
    if not found or int(found[1]) >= len(symbols) or not (symbol := symbols[int(found[1])]):
        return Dim()
    name, lower, upper = (symbol.attrs.get(key) for key in ("symbol_name", "min_val", "max_val"))
    if not (isinstance(name, str) and name.isidentifier() and isinstance(lower, int) and isinstance(upper, int)):
        return Dim()
    factor, addend = int(found[2] or 1), int(f"{found[3]}{found[4]}") if found[3] else 0
    return Dim(
        (f"{factor}*" if found[2] else "") + name + (f" {found[3]} {found[4]}" if found[3] else ""),
        lower * factor + addend if lower > 2 else 0,  # Export says 2 of a size that may well be 0 or 1.
        upper * factor + addend if upper < _UNBOUNDED else None,
        min(max(lower, 2), upper) * factor + addend,
    )
