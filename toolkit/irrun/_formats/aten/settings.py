"""Leave the process's settings and random generators as they were before `torch.export` ran."""

from __future__ import annotations

import contextlib
import os
import random
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

_CACHE = "TORCHINDUCTOR_CACHE_DIR"


@contextlib.contextmanager
def keeping_settings() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Tracing runs `forward`, which may draw from any generator, or seed it.
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
        stack.enter_context(torch.random.fork_rng(devices=range(gpus)))
        for name in ("cudnn", "mkldnn"):
            backend = getattr(torch.backends, name)
            stack.callback(setattr, backend, "set_flags", backend.set_flags)
            backend.set_flags = partial(_set_enabled, name)
        matmul, root, cuda = ("cuda", "matmul"), ("generic", "all"), ("cuda", "all")
        if _follows(matmul, root if _follows(cuda, root) else cuda):  # Dynamo sets it to the value that it inherits.
            stack.callback(torch._C._set_fp32_precision_setter, "cuda", "matmul", "none")
        if _CACHE not in os.environ:  # Dynamo sets it to its default.
            stack.callback(lambda: os.environ.pop(_CACHE, None))
        stack.callback(_restore_validation, torch.distributions.Distribution._validate_args)
        yield


def _set_enabled(backend: str, enabled: bool, *_: object, **__: object) -> tuple[bool]:
    """Stands in for `set_flags`, with which export turns a backend off and on again.

    Torch's own also rewrites the TF32 settings, so that they no longer inherit, and raises on some of them.
    """
    before = getattr(torch._C, f"_get_{backend}_enabled")()
    getattr(torch._C, f"_set_{backend}_enabled")(enabled)
    return (before,)


def _follows(setting: tuple[str, str], parent: tuple[str, str]) -> bool:
    """Whether a TF32 setting inherits, which torch does not tell. `parent` must hold its own value."""
    read, write = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    before, other = read(*parent), "ieee" if read(*setting) == "tf32" else "tf32"
    try:
        write(*parent, other)
        return read(*setting) == other
    finally:
        write(*parent, before)


def _restore_validation(before: bool) -> None:
    """Dynamo, which traces `torch.cond`, turns the checks of distributions off once. Its next use is to do so again."""
    if torch.distributions.Distribution._validate_args != before:
        torch.distributions.Distribution.set_default_validate_args(before)
        if frames := sys.modules.get("torch._dynamo.eval_frame"):
            frames.TorchPatcher.patch.cache_clear()
