"""Dispatch modes that belong to one thread, for torch's ops on a debugger's threads while the user's code runs.

Torch's generator, its TF32 settings and the flags that `with TorchDispatchMode()` sets are the whole process's.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode

from ..._graph.storage import NeedsHost

_PRODUCTS = {
    *("mm", "bmm", "addmm", "addbmm", "baddbmm", "_addmm_activation", "mv", "addmv", "addmm_", "addbmm_", "baddbmm_"),
    *("convolution", "_convolution", "convolution_backward", "cudnn_convolution", "_cudnn_rnn"),
}
_WIDE = {torch.float32: torch.float64, torch.complex64: torch.complex128}
_NARROW = {wide: narrow for narrow, wide in _WIDE.items()}


class ThreadMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first op would import Dynamo.

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            yield
        finally:
            torch._C._pop_torch_dispatch_stack(None)


class Seeded(ThreadMode):
    """Random ops draw from a generator of its own, also inside ops that take none, such as dropout and custom ops."""

    def __init__(self, seed: int, place: str = "cpu") -> None:
        super().__init__()
        self._place, self._generator = place, torch.Generator(place).manual_seed(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        names = [argument.name for argument in func._schema.arguments]
        if "generator" in names:
            given = {**dict(zip(names, args, strict=False)), **kwargs}
            return func(*args, **kwargs) if given.get("generator") else func(**{**given, "generator": self._generator})
        is_random = torch.Tag.nondeterministic_seeded in func.tags
        if is_random and self._place != "cpu":
            raise NeedsHost("Random numbers are drawn on the host.")  # CUDA's fused kernels take no generator.
        if not is_random and func.namespace in ("aten", "prims"):
            return func(*args, **kwargs)
        with self.active():  # Straight to the kernel, whose own calls come back here.
            return _kernel(func, torch.device(self._place).type)(*args, **kwargs)


def _kernel(func: Any, device_type: str) -> Callable[..., Any]:
    """A `custom_op` is called without Dynamo's wrapper, which marks the nodes of whichever export is under way."""
    functions = getattr(OPDEFS.get(func._schema.name), "_backend_fns", {})
    if function := functions.get(device_type) or functions.get(None):
        return getattr(function, "__wrapped__", function)
    return partial(func.redispatch, torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, device_type.upper())))


class WithoutTf32(ThreadMode):
    """A float32 product that CUDA is allowed to compute with ten bits is computed in float64, and rounded."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_product = func._opname in _PRODUCTS and getattr(args[0], "dtype", None) in _WIDE
        if not (is_product and allows_tf32(func._opname, tf32_kinds())):
            return func(*args, **kwargs)
        wide_args, wide_kwargs = _converted((args, kwargs), _WIDE)
        result = _converted(func(*wide_args, **wide_kwargs), _NARROW)
        return kwargs.get("out", args[0]).copy_(result) if func._schema.is_mutable else result


def tf32_kinds() -> set[str]:
    """The kinds of product in which the settings now allow CUDA to use TF32."""
    kinds = {"conv": torch.backends.cudnn.conv, "rnn": torch.backends.cudnn.rnn, "matmul": torch.backends.cuda.matmul}
    return {kind for kind, settings in kinds.items() if settings.fp32_precision == "tf32"}


def allows_tf32(op: str, kinds: set[str]) -> bool:
    """Of a product. Any of them may be computed as one of matrices."""
    own = "conv" if "conv" in op else "rnn" if any(each in op for each in ("rnn", "lstm", "gru")) else "matmul"
    return not kinds.isdisjoint((own, "matmul"))


def _converted(tree: Any, dtypes: dict[torch.dtype, torch.dtype]) -> Any:
    return _pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtypes.get(tensor.dtype, tensor.dtype)), tree)
