"""MLIR bytecode or a StableHLO portable artifact, as text. Damage can crash MLIR, so another process reads it."""

from __future__ import annotations

import contextlib
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from .._support.errors import IrrunError
from .._support.guarded import Guarded

_BINDINGS = ("jaxlib", "iree")
_PRINTER = Path(__file__).with_name("print_bytecode.py")
_PRINT_SECONDS = 120


def text_of_bytecode(data: bytes, name: str) -> str:
    failures, pipe = [], subprocess.PIPE
    for bindings in filter(find_spec, _BINDINGS):
        command = [sys.executable, "-P", str(_PRINTER), bindings]
        with contextlib.closing(Guarded(command, stdin=pipe, stdout=pipe, stderr=pipe)) as child:
            try:
                text, complaint = child.process.communicate(data, _PRINT_SECONDS)
            except subprocess.TimeoutExpired:
                raise IrrunError(f"{name}: {bindings} did not read this bytecode in {_PRINT_SECONDS} s.") from None
        if child.process.returncode == 0:
            return text.decode(errors="replace")
        said = " ".join(complaint.decode(errors="replace").split())[:300]
        failures.append(f"{bindings}: {said if child.process.returncode == 1 else 'its parser crashed'}")
    if not failures:
        raise IrrunError(f"{name} is MLIR bytecode. Reading it needs jaxlib or iree-base-compiler; install either.")
    raise IrrunError("\n".join([f"{name} is damaged MLIR bytecode, or is from another release or dialect.", *failures]))
