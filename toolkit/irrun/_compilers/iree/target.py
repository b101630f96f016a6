"""What the flags of `iree-compile` make a program for, and whether that can run here."""

from __future__ import annotations

import platform
import re
from collections.abc import Sequence

from ..._graph.program import Program, format_of
from ..._graph.types import leaves

_CPU, _FEATURES, _TRIPLE = (f"iree-llvmcpu-target-{name}" for name in ("cpu", "cpu-features", "triple"))
_BACKENDS, _DEVICE = "iree-hal-target-backends", "iree-hal-target-device"
_MACHINES = {"arm64": "aarch64", "arm_64": "aarch64", "amd64": "x86_64"}
# For each flag that says what is made, the values with which that is a module that the runtime's bindings can call.
_RUNNABLE = {
    _BACKENDS: "llvm-cpu|vmvx",
    _DEVICE: r"(\w+=)?local\b.*",
    "iree-hal-local-target-device-backends": "((llvm-cpu|vmvx),?)+",
    "iree-llvmcpu-link-static": "false|0",
    "iree-execution-model": "async-internal",
    "iree-vm-bytecode-module-output-format": "flatbuffer-binary",
    "output-format": "vm-bytecode",
    "compile-mode": "std",
    "compile-to": "end",
    "o": "-",
}
# Flags that change this type, in the function's signature too.
_RETYPED = {
    "iree-input-demote-f32-to-f16": "float32",
    "iree-input-demote-i64-to-i32": "int64",
    "iree-input-promote-f16-to-f32": "float16",
    "iree-input-promote-bf16-to-f32": "bfloat16",
}

_HAS_FEATURES = """\
def cpu_features(*flags):
    argv = [find_tool("iree-compile"), "-", "--iree-hal-target-backends=llvm-cpu", "--compile-to=preprocessing", *flags]
    described = subprocess.run(argv, input="module {{}}", capture_output=True, text=True).stdout
    return set(re.findall(r"[+][\\w.-]+", described))
runs_here = cpu_features(*{flags}) <= cpu_features("--iree-llvmcpu-target-cpu=host")"""


def with_defaults(flags: Sequence[str], target: str) -> list[str]:
    """The flags, after those that choose `target` and a generic CPU where they leave the choice open."""
    given = _values(flags)
    backends = [] if given.keys() & {_BACKENDS, _DEVICE} else [f"--{_BACKENDS}={target}"]
    # IREE warns unless it is told a CPU or features, and crashes if it is told `generic` with the features `host`.
    is_open = not given.keys() & {_CPU, _FEATURES} and any("llvm-cpu" in each for each in (*backends, *flags))
    return [*backends, *[f"--{_CPU}=generic"] * (is_open and _is_native(given.get(_TRIPLE, []))), *flags]


def can_run(program: Program, flags: Sequence[str]) -> bool:
    """Not so for another device or architecture, be it named by the flags or, midway through IREE, by the program.

    Nor where the flags ask for a function of other types than the program's.
    """
    given = _values(flags)
    if not all(re.fullmatch(_RUNNABLE.get(name, ".*"), value) for name, values in given.items() for value in values):
        return False
    types = leaves(value.type for value in (*program.entry.inputs, *program.entry.outputs))
    retyped = {dtype for name, dtype in _RETYPED.items() if given.get(name, ["false"])[-1] not in ("false", "0")}
    if any(getattr(each, "dtype", None) in retyped for each in types):
        return False
    text = format_of(program).source_text
    is_local = set(re.findall(r'#hal\.device\.(?:target|alias)<"([\w-]+)', text)) <= {"local", "llvm-cpu", "vmvx"}
    return is_local and _is_native([*given.get(_TRIPLE, []), *re.findall(r'"embedded-elf-(\w+)"', text)])


def feature_test(flags: Sequence[str]) -> str:
    """Lines that set `runs_here`, if the flags may ask for instructions that the worker's CPU lacks."""
    given = _values(flags)
    chosen = {name: given[name][-1] for name in (_CPU, _FEATURES) if name in given}
    if set(chosen.values()) <= {"host", "generic"}:
        return ""
    return _HAS_FEATURES.format(flags=[f"--{name}={value}" for name, value in chosen.items()])


def _values(flags: Sequence[str]) -> dict[str, list[str]]:
    """A flag may be given several times, and its value may be the next word."""
    found: dict[str, list[str]] = {}
    for flag, following in zip(flags, [*flags[1:], "--"], strict=False):
        if flag.startswith("-"):
            name, has_value, value = flag.lstrip("-").partition("=")
            found.setdefault(name, []).append(
                value if has_value else "true" if re.match("-.", following) else following
            )
    return found


def _is_native(triples: Sequence[str]) -> bool:
    machines = (each.partition("-")[0].lower() for each in (platform.machine(), *triples))
    return len({_MACHINES.get(each, each) for each in machines}) == 1
