"""Eager PyTorch, one node at a time: the reference, and the engine's last resort."""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from ..._formats.aten import schema
from ..._formats.aten.describe import returns_bare
from ..._formats.aten.modes import Seeded, WithoutTf32
from ..._formats.aten.reader import NONE
from ..._graph import storage
from ..._graph.model import Function, Node, Operand, Region, Token
from ..._graph.torch_tensors import Bridge, dtype_name
from ..._guest.fx import resolve, resolve_token
from ..._support.cancel import checkpoint
from ..._support.errors import IrrunError
from ..executor import Context, How
from ..registry import NAMESPACE
from . import control

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_WIDE = {"float16": "float64", "bfloat16": "float64", "float32": "float64", "complex64": "complex128"}


@dataclass(frozen=True)
class Eager:
    """With `precise`, every float that an op makes is float64; the caller widens the inputs and constants."""

    precise: bool = False
    seed: int = 0
    name: str = "Eager PyTorch"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        results = control.evaluate(node, operands, context)
        return (self.call(node, operands, context) if results is None else results), "delegated"

    def call(self, node: Node, operands: Sequence[Any], context: Context) -> list[Any]:
        device = getattr(NAMESPACE.get(), "device", None)
        bridge = Bridge(device)
        with torch.no_grad(), torch._C._DisableAutocast():  # The caller may be inside an autocast block of its own.
            results = _Call(self, context, device).apply(node, list(map(bridge.to_torch, operands)))
        return list(map(bridge.to_numpy, results))


@dataclass
class _Call:
    """One execution of a node and its regions. It uses no `nn.Module`: while the user exports, those are patched."""

    eager: Eager
    context: Context
    device: Any

    def apply(self, node: Node, operands: Sequence[Any]) -> list[Any]:
        precise = self.eager.precise
        if precise and node.op == "aten._assert_tensor_metadata.default":
            return []
        if node.op == "higher_order.wrap_with_autocast" and self._place != "cpu":
            raise storage.NeedsHost("The CPU's autocast applies only to its own tensors.")

        if not precise:
            node, operands = _with_default_dtype_named(node, operands)

        def leaf(item: Any) -> Any:
            if isinstance(item, Operand):
                return operands[item.index]
            if isinstance(item, Region):
                return partial(self._run, node.regions[item.index], returns_bare(node, item.index))
            if isinstance(item, Token) and item.kind == "device":
                return torch.device(self._place)
            if isinstance(item, Token):
                # `view(dtype)` reads bits, so a wider dtype would change its meaning. Autocast takes no float64.
                widens = precise and node.op not in ("aten.view.dtype", "higher_order.wrap_with_autocast")
                return resolve_token(item.kind, _WIDE.get(item.name, item.name) if widens else item.name)
            return item

        argument = partial(_mapped, leaf, tuple if node.regions else list)
        args, kwargs = schema.call_arguments(node)
        with contextlib.ExitStack() as modes:
            if not node.regions:  # Higher-order ops refuse to run under a mode.
                if node.unstable == "random" or not node.op.startswith(("aten.", "prims.")):
                    modes.enter_context(self._seeded.active())
                if self.device:
                    modes.enter_context(WithoutTf32().active())
            result = _function(node.op)(*map(argument, args), **{key: argument(arg) for key, arg in kwargs.items()})
        results = list(result if schema.is_packed(node) else [result])[: len(node.outputs)]
        if node.unstable == "uninitialised" and not node.aliases and not node.regions:
            results[0].untyped_storage().fill_(self.eager.seed)  # So that two seeds show what is never written.
        return [self._typed(node, value.type, each) for value, each in zip(node.outputs, results, strict=False)]

    @property
    def _place(self) -> str:
        return self.device.torch_name if self.device else "cpu"

    @cached_property
    def _seeded(self) -> Seeded:
        return Seeded(zlib.crc32(repr(self.context.path).encode()), self._place)

    def _run(self, region: Function, bare: bool, *args: Any) -> Any:
        values = self._constants([value.name for value in region.captures])
        values.update(zip((value.name for value in region.inputs), args, strict=True))
        for node in region.nodes:
            checkpoint()
            results = self.apply(node, [values[value.name] for value in node.inputs])
            values.update(zip((value.name for value in node.outputs), results, strict=True))
        outputs = tuple(values[value.name] for value in region.outputs)
        return outputs[0] if bare else outputs

    def _constants(self, names: Sequence[str]) -> dict[str, Any]:
        """Copies, since the region may write to them."""
        tensors = map(Bridge(self.device).to_torch, storage.copy_all(self.context.constants[name] for name in names))
        return dict(zip(names, tensors, strict=True))

    def _typed(self, node: Node, declared: Any, result: Any) -> Any:
        """Factories and integer division give the default dtype without naming it."""
        if (
            declared == NONE and "output_mask" in node.attrs
        ):  # A gradient that was not asked for, which some kernels compute all the same.
            return None
        if self.eager.precise and not node.aliases and getattr(result, "dtype", None) == torch.float32:
            return result.double()
        if node.op == "aten.where.Scalar" and not self.eager.precise:
            return result.to(resolve_token("dtype", declared.dtype))
        return result


def require_cuda(place: str) -> None:
    if place != "cpu" and not torch.cuda.is_available():
        raise IrrunError(f"The reference cannot run on {place}: this torch ({torch.__version__}) finds no GPU.")


def _function(op: str) -> Callable[..., Any]:
    return _autocast if op == "higher_order.wrap_with_autocast" else resolve(op)


def _autocast(device_type: str, dtype: Any, enabled: bool, _: Any, body: Callable[..., Any], *args: Any) -> Any:
    """Torch's own goes through Dynamo, which marks the nodes of whichever export is under way."""
    with torch.autocast(device_type, dtype, enabled, cache_enabled=False):
        return body(*args)


def _with_default_dtype_named(node: Node, operands: Sequence[Any]) -> tuple[Node, Sequence[Any]]:
    """The same call, made independent of torch's default dtype if the user has changed that since the export."""
    declared = getattr(node.outputs[0].type, "dtype", None) if node.outputs else None
    if declared not in _FLOATS or declared == dtype_name(torch.get_default_dtype()) or node.attrs.get("dtype"):
        return node, operands
    tensors = [each for each in operands if isinstance(each, torch.Tensor)]
    if schema.schema_of(node.op) is None or any(each.is_floating_point() or each.is_complex() for each in tensors):
        return node, operands
    if any(parameter.name == "dtype" for parameter in schema.parameters(node.op)):
        return replace(node, attrs={**node.attrs, "dtype": Token("dtype", declared)}), operands
    dtype = resolve_token("dtype", declared)
    if torch.Tag.pointwise in resolve(node.op).tags and not node.op.startswith("aten.where."):
        return node, [each.to(dtype) if isinstance(each, torch.Tensor) else each for each in operands]
    return node, operands


def _mapped(leaf: Callable[[Any], Any], sequence: type, item: Any) -> Any:
    """Not a closure that calls itself: that is a cycle, and would keep the operands until the collector runs."""
    return sequence(_mapped(leaf, sequence, each) for each in item) if isinstance(item, tuple) else leaf(item)
