"""Eager PyTorch, one node at a time: the reference, and the engine's last resort."""

from __future__ import annotations

import contextlib
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..._errors import IrrunError
from ..._formats.aten import schema
from ..._formats.aten.describe import returns_bare, to_module
from ..._formats.aten.quiet import TRACING
from ..._formats.aten.tensors import Bridge
from ..._graph.model import Node, Operand, Region, Token
from ..._guest.fx import resolve, resolve_token
from ..evaluator import Context, How
from ..kernels.registry import NAMESPACE
from . import control

_SETTINGS = threading.RLock()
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
        if self.precise and node.op == "aten._assert_tensor_metadata.default":
            return []
        device = getattr(NAMESPACE.get(), "device", None)
        bridge, place = Bridge(device), device.torch_name if device else "cpu"

        def leaf(item: Any) -> Any:
            if isinstance(item, Operand):
                return bridge.to_torch(operands[item.index])
            if isinstance(item, Region):
                return to_module(node.regions[item.index], context.constants, bare=returns_bare(node, item.index))
            if isinstance(item, Token) and item.kind == "device":
                return torch.device(place)
            if isinstance(item, Token):
                # `view(dtype)` reads bits, so a wider dtype would change its meaning.
                widens = self.precise and node.op != "aten.view.dtype"
                return resolve_token(item.kind, _WIDE.get(item.name, item.name) if widens else item.name)
            return item

        argument = partial(_mapped, leaf, tuple if node.regions else list)
        args, kwargs = schema.call_arguments(node)
        with (
            torch.no_grad(),
            self._seeded(node, context, place),
            _without_tf32() if device else contextlib.nullcontext(),
        ):
            result = resolve(node.op)(*map(argument, args), **{key: argument(arg) for key, arg in kwargs.items()})
            results = list(result if schema.is_packed(node) else [result])[: len(node.outputs)]
            if node.unstable == "uninitialised" and not node.aliases and not node.regions:
                results[0].untyped_storage().fill_(self.seed)  # So that two seeds show what is never written.
        return [bridge.to_numpy(self._widened(node, each)) for each in results]

    def _widened(self, node: Node, result: Any) -> Any:
        """Factories and integer division give the default dtype without naming it."""
        if self.precise and not node.aliases and getattr(result, "dtype", None) == torch.float32:
            return result.double()
        return result

    @contextlib.contextmanager
    def _seeded(self, node: Node, context: Context, place: str) -> Iterator[None]:
        if node.unstable != "random":
            yield
            return
        gpus = [] if place == "cpu" else [torch.device(place).index]
        with TRACING, torch.random.fork_rng(devices=gpus):  # The generator is the whole process's.
            for generator in (torch.default_generator, *(torch.cuda.default_generators[index] for index in gpus)):
                generator.manual_seed(zlib.crc32(repr(context.path).encode()))
            yield


def require_cuda(place: str) -> None:
    if place != "cpu" and not torch.cuda.is_available():
        raise IrrunError(f"The reference cannot run on {place}: this torch ({torch.__version__}) finds no GPU.")


@contextlib.contextmanager
def _without_tf32() -> Iterator[None]:
    """cuDNN rounds float32 operands to ten bits by default. The settings are the whole process's, hence the lock."""
    with _SETTINGS, contextlib.ExitStack() as stack:
        for settings in (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn):
            if settings.fp32_precision == "tf32":
                stack.callback(setattr, settings, "fp32_precision", "tf32")
                settings.fp32_precision = "ieee"
        yield


def _mapped(leaf: Callable[[Any], Any], sequence: type, item: Any) -> Any:
    """Not a closure that calls itself: that is a cycle, and would keep the operands until the collector runs."""
    return sequence(_mapped(leaf, sequence, each) for each in item) if isinstance(item, tuple) else leaf(item)
