"""The failing program of a case, and a note of the ops that a result must hold."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from . import planted, stacks
from .cases import Case


def module(case: Case) -> tuple[Any, tuple[Any, ...]]:
    if case.planted:
        return stacks.as_module(stacks.stack(case.fault, case.size, case.place))
    from . import real

    return real.build(case.model, case.fault)


def started(case: Case) -> Any:
    """What a tool is given, as arguments, with the clock started.

    A real case is the user's module, which a tool has to export on the clock. A planted one is exported already.
    """
    model, args = module(case)
    if not case.planted:
        planted.log("wanted", ops=[case.op])
        planted.log("start")
        return model, args
    program, inputs = exported(model, args)
    planted.log("wanted", ops=planted.matched(case.fault, planted.torch_ops(program.graph_module, inputs)))
    planted.log("start")
    return (program,)


def exported(model: Any, args: Any = None) -> tuple[Any, list[Any]]:
    """The exported program, and the inputs of its graph, weights included."""
    import torch

    program = model if args is None else torch.export.export(model, args)
    return program, [each.detach() for each in program._graph_module_flat_inputs(*program.example_inputs)]


def write_onnx(case: Case, folder: Path) -> None:
    """Polygraphy's environment has no torch, so both tools read the model from a file."""
    import onnx

    if case.planted:
        model, args = stacks.as_onnx(stacks.stack(case.fault, case.size, case.place)), [stacks.example()]
    else:
        import torch

        source, tensors = module(case)
        model, args = torch.onnx.export(source, tensors, dynamo=True).model_proto, [each.numpy() for each in tensors]
    onnx.save(model, folder / "model.onnx")
    np.savez(folder / "inputs.npz", **{each.name: x for each, x in zip(model.graph.input, args, strict=True)})


def read_onnx(case: Case, folder: Path) -> tuple[Path, dict[str, np.ndarray], list[str]]:
    import onnx

    path = folder / "model.onnx"
    wanted = planted.matched(case.fault, planted.onnx_ops(onnx.load(path))) if case.planted else [case.op]
    planted.log("wanted", ops=wanted)
    return path, dict(np.load(folder / "inputs.npz")), wanted


def fx_ops(module: Any) -> list[tuple[str, str]]:
    """The name and op of each call. As in irrun, `getitem` does not count."""
    calls = [node for node in module.graph.nodes if node.op == "call_function"]
    return [(node.name, str(node.target)) for node in calls if node.target.__name__ != "getitem"]


def mentions(error: BaseException | None, message: str) -> bool:
    """Whether the error or one of its causes has the message."""
    return error is not None and (message in str(error) or mentions(error.__cause__, message))


def differ(actual: Any, expected: Any) -> bool:
    """A peer's test for wrong numbers: far above rounding, and far below each fault here."""
    pairs = ((np.asarray(a, np.float64), np.asarray(b, np.float64)) for a, b in zip(actual, expected, strict=True))
    return any(np.abs(a - b).max() > 1e-3 * np.abs(b).max() + 1e-6 for a, b in pairs)
