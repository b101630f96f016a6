"""`torch._functorch.fx_minifier.minifier`, on the exported graph with its weights as inputs, as PyTorch calls it.

Each test does no more than its failure needs: it runs a candidate only if the numbers are wrong.
"""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch._functorch.fx_minifier import minifier
from torch.utils._pytree import tree_leaves

from . import planted, work
from .cases import Case

Compile = Callable[[Any, Sequence[Any]], Callable[..., Any]]


def search(case: Case, folder: Path) -> None:
    program, inputs = work.exported(*work.started(case))
    if case.planted:
        compile_: Compile = partial(planted.torch_backend, case.fault)
        tests = {"dies": _dies, "negates": _is_wrong}
        test = tests.get(planted.FAULTS[case.fault][1], partial(_raises, "planted"))
    else:
        compile_ = _inductor if case.backend == "inductor" else _export
        test = partial(_raises, case.message) if case.message else _is_wrong

    def fails(candidate: Any, args: Sequence[Any]) -> bool:
        failed = test(compile_, candidate, args)
        planted.log("verdict", failed=failed)
        return failed

    with torch.no_grad():
        result, _ = minifier(program.graph_module, inputs, fails, dump_state=lambda *_: None)
    planted.log("result", ops=work.fx_ops(result))


def _export(candidate: Any, args: Sequence[Any]) -> Callable[..., Any]:
    planted.log("call", nodes=len(work.fx_ops(candidate)))
    return torch.onnx.export(torch.export.export(candidate, tuple(_copies(args))), dynamo=True, verbose=False)


def _inductor(candidate: Any, args: Sequence[Any]) -> Callable[..., Any]:
    planted.log("call", nodes=len(work.fx_ops(candidate)))
    torch._dynamo.reset()
    return torch.compile(candidate)


def _raises(message: str, compile_: Compile, candidate: Any, args: Sequence[Any]) -> bool:
    try:
        compile_(candidate, args)
    except Exception as error:
        return work.mentions(error, message)
    return False


def _dies(compile_: Compile, candidate: Any, args: Sequence[Any]) -> bool:
    """A fork is the cheapest shield. PyTorch's own `isolate_fails` starts a new Python for each candidate."""
    if child := os.fork():
        return os.WIFSIGNALED(os.waitpid(child, 0)[1])
    try:
        compile_(candidate, args)
    finally:
        os._exit(0)


def _is_wrong(compile_: Compile, candidate: Any, args: Sequence[Any]) -> bool:
    try:
        actual = compile_(candidate, args)(*_copies(args))
    except Exception:  # Another failure than the one that is searched for.
        traceback.print_exc()
        return False
    return work.differ(tree_leaves(actual), tree_leaves(candidate(*_copies(args))))


def _copies(args: Sequence[Any]) -> list[Any]:
    """A candidate may write to its inputs, which are the minifier's recorded values."""
    return [each.clone() for each in args]
