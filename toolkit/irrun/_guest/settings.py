"""Torch's process-wide settings: reading those that were changed, and working under them for a while."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import torch

CONFIGS = (
    "torch._dynamo.config",
    "torch._functorch.config",
    "torch._inductor.config",
    "torch.compiler.config",
    "torch.fx.experimental._config",
)

_PRECISION = "torch.set_float32_matmul_precision({})"
_THREADS = "torch.set_num_threads({})"
_MKLDNN_PRECISION = "torch.backends.mkldnn.matmul.fp32_precision = {}"

# The line that sets each switch, the expression that reads it, and its default.
SWITCHES = {
    "torch.set_default_dtype({})": ("torch.get_default_dtype()", "torch.float32"),
    _PRECISION: ("torch.get_float32_matmul_precision()", "'highest'"),
    _MKLDNN_PRECISION: ("torch.backends.mkldnn.matmul.fp32_precision", "'none'"),
    "torch.backends.mkldnn.conv.fp32_precision = {}": ("torch.backends.mkldnn.conv.fp32_precision", "'none'"),
    "torch.set_deterministic_debug_mode({})": ("torch.get_deterministic_debug_mode()", "0"),
    "torch.backends.mkldnn.enabled = {}": ("torch.backends.mkldnn.enabled", "True"),
    "torch.backends.mkldnn.deterministic = {}": ("torch.backends.mkldnn.deterministic", "False"),
    "torch.backends.mha.set_fastpath_enabled({})": ("torch.backends.mha.get_fastpath_enabled()", "True"),
    # Despite their names, these two also choose the CPU's attention kernel.
    "torch.backends.cuda.enable_flash_sdp({})": ("torch.backends.cuda.flash_sdp_enabled()", "True"),
    "torch.backends.cuda.enable_math_sdp({})": ("torch.backends.cuda.math_sdp_enabled()", "True"),
}


def changed_switches() -> dict[str, str]:
    """For each switch that is not at its default, its value as Python."""
    found = {}
    for line, (reading, _) in SWITCHES.items():
        with contextlib.suppress(RuntimeError):  # Torch tells no overall precision if that of a backend disagrees.
            found[line] = repr(eval(reading, {"torch": torch}))
    if _PRECISION in found:
        del found[_MKLDNN_PRECISION]
    changed = {line: value for line, value in found.items() if value != SWITCHES[line][1]}
    return (
        changed if torch.get_num_threads() in _usual_threads() else {**changed, _THREADS: str(torch.get_num_threads())}
    )


def _usual_threads() -> set[int]:
    """Torch keeps no record of the number that it began with: the environment's, or that of the physical cores."""
    given = [os.environ.get(name, "") for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")]
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return {int(each) for each in given if each.isdigit()} or {cpus, cpus // 2 if cpus > 2 else cpus}


def changed_configs() -> dict[str, dict[str, Any]]:
    """For each module of `CONFIGS`, the entries that were assigned something else than their default."""
    found: dict[str, dict[str, Any]] = {}
    for name in filter(sys.modules.__contains__, CONFIGS):
        config: Any = sys.modules[name]
        for key, entry in config._config.items():
            if entry.alias is None and not config._is_default(key):
                value = getattr(config, key)
                if value != entry.default and value is not entry.env_value_force:
                    found.setdefault(name, {})[key] = value
    return found


@contextlib.contextmanager
def switched(wanted: Mapping[str, str], autocast: str | None) -> Iterator[None]:
    """Under these switches, with all others at their defaults, and under autocast to that dtype or none."""
    before = {**changed_switches(), _THREADS: str(torch.get_num_threads())}
    try:
        _switch(wanted)
        # Any block, even a disabled one, would keep a model's own blocks from dropping their cast weights.
        if autocast or torch.is_autocast_enabled("cpu"):
            with torch.autocast("cpu", getattr(torch, autocast or "bfloat16"), enabled=bool(autocast)):
                yield
        else:
            yield
    finally:
        _switch(before)


@contextlib.contextmanager
def configured(configs: Mapping[str, Mapping[str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, changes in configs.items():
            stack.enter_context(importlib.import_module(name).patch(dict(changes)))
        yield


def _switch(wanted: Mapping[str, str]) -> None:
    """Only what differs is set, since other threads see it too. One switch may move a later one."""
    if _THREADS in wanted and int(wanted[_THREADS]) != torch.get_num_threads():
        torch.set_num_threads(int(wanted[_THREADS]))
    for line, (_, default) in SWITCHES.items():
        if changed_switches().get(line) != wanted.get(line):
            exec(line.format(wanted.get(line, default)), {"torch": torch})
