"""Build an `fx.GraphModule` from the plain description of an ATen program.

A function is `{"name", "inputs", "constants", "nodes", "outputs", "bare"}`. A value is `{"name", "dtype", "shape",
"example", "dynamic"}`. A node is `{"op", "name", "args", "kwargs", "outputs", "packed", "regions", "origin"}`. In
arguments, `{"value": name}`, `{"region": index}`, `{"token": [kind, name]}`, `{"complex": [re, im]}` and
`{"tuple": [...]}` stand for what JSON lacks.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

# The Python functions that `torch.export` emits for arithmetic on sizes. A description can name no others.
_OPERATORS = (
    "add sub mul truediv floordiv mod pow neg pos abs eq ne lt le gt ge and_ or_ xor not_ lshift rshift getitem"
)
_SYMBOLIC = "sym_int sym_float sym_max sym_min sym_not sym_ite sym_sum sym_sqrt"
PYTHON_OPS: Mapping[str, Callable[..., Any]] = {
    **{f"operator.{name}": getattr(operator, name) for name in _OPERATORS.split()},
    **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc")},
    **{f"torch.{name}": getattr(torch, name) for name in _SYMBOLIC.split() if hasattr(torch, name)},
    "builtins.round": round,
}


@functools.cache
def resolve(op: str) -> Any:
    """The callable for an op's name. Raises LookupError where this torch has none."""
    if op in PYTHON_OPS:
        return PYTHON_OPS[op]
    try:
        target = functools.reduce(getattr, op.split("."), torch.ops)
    except (AttributeError, RuntimeError):
        target = None
    if not isinstance(target, torch._ops.OperatorBase):
        raise LookupError(f"torch {torch.__version__} has no op {op}")
    return target


def resolve_token(kind: str, name: str) -> Any:
    found = torch.device(name) if kind == "device" else getattr(torch, name, None)
    if not isinstance(found, (torch.device, torch.dtype, torch.layout, torch.memory_format)):
        raise LookupError(f"torch {torch.__version__} has no {kind} {name}")
    return found


def build(function: Mapping[str, Any], constants: Mapping[str, torch.Tensor]) -> torch.fx.GraphModule:
    """A module that takes the function's inputs in order and returns a tuple. Nodes keep their names."""
    graph, holder = torch.fx.Graph(), torch.nn.Module()
    values: dict[str, Any] = {}
    declared = [*function["inputs"], *function["constants"]]
    for value in function["inputs"]:
        values[value["name"]] = graph.placeholder(value["name"])
    for value in function["constants"]:
        name = value["name"]
        tensor = constants[name]
        if value["parameter"]:
            holder.register_parameter(value["attribute"], torch.nn.Parameter(tensor, requires_grad=False))
        else:
            holder.register_buffer(value["attribute"], tensor)
        values[name] = graph.create_node("get_attr", value["attribute"], name=name)
    for node in function["nodes"]:
        regions = []
        for region in node["regions"]:
            holder.add_module(region["name"], build(region, constants))
            regions.append(graph.get_attr(region["name"]))
        args = tuple(_decode(arg, values, regions) for arg in node["args"])
        kwargs = {key: _decode(arg, values, regions) for key, arg in node["kwargs"].items()}
        made = [graph.create_node("call_function", resolve(node["op"]), args, kwargs, node["name"])]
        for index, value in enumerate(node["outputs"]):
            if node["packed"]:
                made.append(graph.create_node("call_function", operator.getitem, (made[0], index), {}, value["name"]))
            values[value["name"]] = made[-1]
        for each in made:
            _set_origin(each, node["origin"])
        if node["packed"]:
            made[0].meta["val"] = [_example(value) for value in node["outputs"]]
        declared += node["outputs"]
    for value in declared:
        values[value["name"]].meta["val"] = _example(value)
    outputs = tuple(_decode(output, values, ()) for output in function["outputs"])
    graph.output(outputs[0] if function.get("bare") else outputs)
    module = torch.fx.GraphModule(holder, graph).eval()
    for value in function["constants"]:
        if value.get("plain"):  # A GraphModule makes a buffer of every tensor that it is built with.
            delattr(module, value["attribute"])
            setattr(module, value["attribute"], constants[value["name"]])
    return module


def dynamic_shapes(function: Mapping[str, Any]) -> tuple[Any, ...] | None:
    """The `dynamic_shapes=` that makes `torch.export` find the function's dynamic dimensions again."""
    auto = torch.export.Dim.AUTO
    shapes = tuple(
        auto if value["dtype"] == "int" else (dict.fromkeys(value["dynamic"], auto) or None)
        for value in function["inputs"]
    )
    return shapes if any(shape is not None for shape in shapes) else None


def _decode(arg: Any, values: Mapping[str, Any], regions: Sequence[Any]) -> Any:
    if isinstance(arg, list):
        return [_decode(item, values, regions) for item in arg]
    if not isinstance(arg, dict):
        return arg
    ((kind, content),) = arg.items()
    if kind == "value":
        return values[content]
    if kind == "region":
        return regions[content]
    if kind == "tuple":
        return tuple(_decode(item, values, regions) for item in content)
    return complex(*content) if kind == "complex" else resolve_token(*content)


def _example(value: Mapping[str, Any]) -> torch.Tensor | None:
    """A tensor without data, from which a backend can read the value's shape and dtype."""
    if value["example"] is None:
        return None
    return torch.empty(value["example"], dtype=resolve_token("dtype", value["dtype"]), device="meta")


def _set_origin(node: torch.fx.Node, origin: Mapping[str, Any]) -> None:
    if origin["file"]:
        node.meta["stack_trace"] = f'File "{origin["file"]}", line {origin["line"]}, in forward\n    {origin["code"]}'
    if origin["module_type"]:
        node.meta["nn_module_stack"] = {origin["module"] or "L__self__": (origin["module"], origin["module_type"])}
