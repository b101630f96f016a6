"""From a graph that Dynamo hands to a backend, and its real inputs, to a module that stands on its own."""

from __future__ import annotations

import re
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils import _pytree

from ..._graph.model import Origin, location_and_code
from .origins import origin_of
from .reader import hint

_APPLY = torch.ops.higher_order.autograd_function_apply
_SCAFFOLD = re.compile(r"^[lg]_(self_)?|(?<=_)(modules|parameters|buffers)_|^(modules|parameters|buffers)_", re.I)
_STEP = re.compile(r"^[LG]\['self'\]\.?|^[LG](?=\[)|\._modules(?=\[)")


@dataclass(frozen=True)
class Standalone:
    """A module and a call of it that do what the graph does, and are no part of the user's autograd graph.

    It `trains` if a result requires a gradient. With `has_symbolic_numbers`, some argument is a number that may vary.
    """

    module: GraphModule
    args: tuple[Any, ...]
    dynamic_shapes: tuple[Any, ...] | None
    trains: bool
    has_symbolic_numbers: bool


def standalone(source: GraphModule, given: Sequence[Any]) -> Standalone:
    """Undo Dynamo's lifting: parameters are the module's again, sizes are read from tensors, and floats are floats."""
    graph, names, held = torch.fx.Graph(), torch.fx.graph._Namespace(), {}
    made: dict[Node, Node] = {}
    placeholders = dict(zip(source.graph.find_nodes(op="placeholder"), given, strict=True))
    sizes = _sizes_of(placeholders)
    args, shapes, weights, floats = [], [], {}, set()
    for node, value in placeholders.items():
        example = _example(node)
        if isinstance(value, torch.nn.Parameter) and not _is_written(node):
            weights[node] = torch.nn.Parameter(value.detach(), value.requires_grad)
        elif node not in sizes:
            if _is_wrapped_float(node, value):
                floats.update(node.users)
                value, example = value.item(), None
            made[node] = graph.placeholder(names.create_name(_name(node), None))
            args.append(_detached(value))
            shapes.append(_dynamic(example))
    for node, weight in weights.items():
        name = names.create_name(_name(node), None)
        name += "_" * (hasattr(GraphModule, name) or hasattr(source, name))
        made[node], held[name] = graph.get_attr(name), weight
    for node, (tensor, axis) in sizes.items():
        made[node] = graph.call_method("size", (made[tensor], axis))
    # Only a leaf can be given a gradient, and only what is not one may be written to.
    copied = [node for node, value in placeholders.items() if getattr(value, "grad_fn", None) and _is_written(node)]
    for node in copied:
        made[node] = graph.call_method("clone", (made[node],))

    results, caller = list(source.graph.output_node().args[0]), _caller()
    for node in source.graph.nodes:
        if node in floats:
            made[node] = made[node.args[0]]
        elif node.op not in ("placeholder", "output") and not _is_functions_body(node):
            made[node] = copy = _copied(node, graph, made, source, held)
            if caller.file and location_and_code(origin_of(copy, caller)) == location_and_code(caller):
                copy.meta["stack_trace"] = f'File "{caller.file}", line {caller.line}, in call\n    {caller.code}'
    graph.output(torch.fx.map_arg((*results, *copied), made.__getitem__))
    examples = [_example(node) for node in results if isinstance(node, Node)]
    has_gradients = any(getattr(each, "requires_grad", False) for each in _pytree.tree_leaves(examples))
    return Standalone(
        GraphModule(held, graph, "Graph"),
        tuple(args),
        tuple(shapes) if any(each is not None for each in shapes) else None,
        has_gradients or bool(copied and torch.is_grad_enabled()),
        bool(floats) or any(each is torch.export.Dim.AUTO for each in shapes),
    )


def _caller() -> Origin:
    """The user's line that is running. It stands for ops that have none, such as an optimizer's."""
    probe = torch.fx.Graph().placeholder("probe")
    probe.meta["stack_trace"] = "".join(traceback.format_stack())
    return origin_of(probe, Origin())


def _is_functions_body(node: Node) -> bool:
    return node.op == "get_attr" and any(user.target is _APPLY and node in user.args[:2] for user in node.users)


def _example(node: Node) -> Any:
    return node.meta.get("example_value", node.meta.get("val"))


def _name(node: Node) -> str:
    """`fc_weight`, for Dynamo's `l_self_modules_fc_parameters_weight_`."""
    return _SCAFFOLD.sub("", node.name).strip("_") or node.name


def _is_written(node: Node) -> bool:
    return isinstance(example := _example(node), torch.Tensor) and not example.is_inference() and example._version > 0


def _is_wrapped_float(node: Node, value: Any) -> bool:
    """Dynamo passes a float that has changed between calls as a tensor."""
    is_scalar = isinstance(value, torch.Tensor) and value.dtype == torch.float64 and not value.dim()
    return is_scalar and not value.requires_grad and all(user.target == "item" for user in node.users)


def _sizes_of(placeholders: dict[Node, Any]) -> dict[Node, tuple[Node, int]]:
    """The inputs that are sizes of other inputs, each with such a tensor and its axis."""
    axes = {
        size.node.expr: (node, axis)
        for node in placeholders
        for axis, size in enumerate(getattr(_example(node), "shape", ()))
        if _varies(size)
    }
    numbers = {node: _example(node).node.expr for node in placeholders if isinstance(_example(node), torch.SymInt)}
    return {node: axes[expression] for node, expression in numbers.items() if expression in axes}


def _varies(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number and hint(size) is not None


def _dynamic(example: Any) -> Any:
    auto = torch.export.Dim.AUTO
    if isinstance(example, torch.Tensor):
        return {axis: auto for axis, size in enumerate(example.shape) if _varies(size)} or None
    return auto if _varies(example) else None


def _detached(value: Any) -> Any:
    """On the same memory, and without the hooks or the gradient."""
    if isinstance(value, torch.nn.Parameter):
        return torch.nn.Parameter(value.detach(), value.requires_grad)
    return value.detach().requires_grad_(value.requires_grad) if isinstance(value, torch.Tensor) else value


def _copied(node: Node, graph: torch.fx.Graph, made: dict[Node, Node], source: GraphModule, held: dict) -> Node:
    if node.op in ("get_attr", "call_module"):
        held[node.target] = torch.fx.graph_module._get_attr(source, str(node.target))
    if node.target is _APPLY:
        operands = torch.fx.map_arg(node.args[2:], made.__getitem__)
        copy = graph.create_node("call_function", _applying(node, source), operands, name=node.name)
    else:
        copy = graph.node_copy(node, made.__getitem__)
    layers = (node.meta.get("nn_module_stack") or {}).values()
    stack = {(name := _path(path)): (name, getattr(kind, "__name__", kind)) for path, kind in layers}
    copy.meta = {"stack_trace": node.meta.get("stack_trace") or "", **({"nn_module_stack": stack} if stack else {})}
    copy.type = None
    return copy


def _applying(node: Node, source: GraphModule) -> Any:
    """A call of an `autograd.Function` that Dynamo has traced, in a form that it can be given a second time.

    The forward graph returns the outputs and what it saves, which the backward graph takes after the gradients.
    """
    forward_graph, backward_graph = (getattr(source, each.target) for each in node.args[:2])
    written, constant = (list(node.kwargs.get(key, ())) for key in ("dirty_idx", "non_differentiable_idx"))

    def apply(*operands: Any) -> Any:
        saved: list[Any] = []

        class Custom(torch.autograd.Function):
            @staticmethod
            def forward(*args: Any) -> Any:
                outputs, saved[:] = forward_graph(*args)
                return outputs

            @staticmethod
            def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
                outputs = output if isinstance(output, tuple | list) else [output]
                ctx.mark_dirty(*(outputs[index] for index in written))
                ctx.mark_non_differentiable(*(outputs[index] for index in constant))

            @staticmethod
            def backward(ctx: Any, *gradients: Any) -> Any:
                return backward_graph(*gradients, *saved)

        return Custom.apply(*operands)

    return torch.compiler.allow_in_graph(apply)


def _path(source: str) -> str:
    """`blocks.0`, for Dynamo's `L['self'].blocks[0]`."""
    return ".".join(re.findall(r"\w+", _STEP.sub("", source.replace("getattr(", ""))))
