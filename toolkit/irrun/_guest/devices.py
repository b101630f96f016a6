"""Tensors on an accelerator of torch's."""

from __future__ import annotations

import contextlib
from typing import Any

import torch


def require_device(name: str) -> None:
    """Raise unless torch can make a tensor there."""
    try:
        torch.empty(1, device=name)
    except Exception as error:
        raise RuntimeError(f"torch {torch.__version__} cannot use the device {name} here: {error}") from None


def as_bytes(memory: Any) -> Any:
    """An untyped storage as a tensor."""
    return torch.empty(0, dtype=torch.uint8, device=memory.device).set_(memory)


def moved(memory: Any, device: Any) -> Any:
    """An untyped storage of the host's, or its copy on another device."""
    return memory if torch.device(device).type == "cpu" else as_bytes(memory).to(device).untyped_storage()


def keeping_draws(name: str) -> contextlib.AbstractContextManager[Any]:
    """A block that leaves the GPUs' generators as they were, also where this is the first use of one."""
    if not name.startswith("cuda"):
        return contextlib.nullcontext()
    return torch.random.fork_rng(devices=range(torch.cuda.device_count()))
