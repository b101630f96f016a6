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
_MATMUL_TF32, _CUDNN_TF32 = (f"torch.backends.{each}.allow_tf32 = {{}}" for each in ("cuda.matmul", "cudnn"))
_MATMUL, _CONV, _RNN = (f"torch.backends.{x}.fp32_precision = {{}}" for x in ("cuda.matmul", "cudnn.conv", "cudnn.rnn"))
# An older switch, and the newer ones that it stands for. It cannot be read where one of those disagrees with it.
_STANDS_FOR = {
    _PRECISION: (_MKLDNN_PRECISION, _MATMUL_TF32, _MATMUL),
    _MATMUL_TF32: (_MATMUL,),
    _CUDNN_TF32: (_CONV, _RNN),
}

# The line that sets each switch, the expression that reads it, and its default.
OF_CUDA = {
    **{
        line: (line.partition(" = ")[0], default)
        for line, default in {
            _MATMUL_TF32: "False",
            _MATMUL: "'none'",
            _CUDNN_TF32: "True",
            _CONV: "'tf32'",
            _RNN: "'tf32'",
            "torch.backends.cudnn.enabled = {}": "True",
            "torch.backends.cudnn.benchmark = {}": "False",
            "torch.backends.cudnn.deterministic = {}": "False",
        }.items()
    },
    "torch.backends.cuda.enable_mem_efficient_sdp({})": ("torch.backends.cuda.mem_efficient_sdp_enabled()", "True"),
    "torch.backends.cuda.enable_cudnn_sdp({})": ("torch.backends.cuda.cudnn_sdp_enabled()", "True"),
    # Despite their names, these two also choose the CPU's attention kernel.
    "torch.backends.cuda.enable_flash_sdp({})": ("torch.backends.cuda.flash_sdp_enabled()", "True"),
    "torch.backends.cuda.enable_math_sdp({})": ("torch.backends.cuda.math_sdp_enabled()", "True"),
}
SWITCHES = {
    "torch.set_default_dtype({})": ("torch.get_default_dtype()", "torch.float32"),
    _PRECISION: ("torch.get_float32_matmul_precision()", "'highest'"),
    _MKLDNN_PRECISION: ("torch.backends.mkldnn.matmul.fp32_precision", "'none'"),
    "torch.backends.mkldnn.conv.fp32_precision = {}": ("torch.backends.mkldnn.conv.fp32_precision", "'none'"),
    "torch.set_deterministic_debug_mode({})": ("torch.get_deterministic_debug_mode()", "0"),
    "torch.backends.mkldnn.enabled = {}": ("torch.backends.mkldnn.enabled", "True"),
    "torch.backends.mkldnn.deterministic = {}": ("torch.backends.mkldnn.deterministic", "False"),
    "torch.backends.mha.set_fastpath_enabled({})": ("torch.backends.mha.get_fastpath_enabled()", "True"),
    **OF_CUDA,
}


def changed_switches(among: Mapping[str, tuple[str, str]] = SWITCHES) -> dict[str, str]:
    """For each switch that is not at its default, its value as Python."""
    found = {}
    for line, (reading, _) in among.items():
        with contextlib.suppress(RuntimeError):
            found[line] = repr(eval(reading, {"torch": torch}))
    implied = {newer for older in found for newer in _STANDS_FOR.get(older, ())}
    changed = {line: value for line, value in found.items() if value != SWITCHES[line][1] and line not in implied}
    if among is SWITCHES and torch.get_num_threads() not in _usual_threads():
        changed[_THREADS] = str(torch.get_num_threads())
    return changed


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
def switched(wanted: Mapping[str, str], autocast: str | None, device: str = "cpu") -> Iterator[None]:
    """Under these switches, with all others at their defaults, and under `device`'s autocast to that dtype or none."""
    before = {**changed_switches(), _THREADS: str(torch.get_num_threads())}
    try:
        _switch(wanted)
        # Any block, even a disabled one, would keep a model's own blocks from dropping their cast weights.
        if torch.is_autocast_enabled(kind := torch.device(device).type) or autocast:
            with torch.autocast(kind, getattr(torch, autocast or "bfloat16"), enabled=bool(autocast)):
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
    now = changed_switches()
    for line, (_, default) in SWITCHES.items():
        if now.get(line) != wanted.get(line):
            exec(line.format(wanted.get(line, default)), {"torch": torch})
            now = changed_switches()
