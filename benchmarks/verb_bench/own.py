"""What a user would write without irrun: the floors, and the checks of answers. Each imports what it needs itself."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any


def fact(name: str) -> Any:
    """What is known of the input in this folder."""
    return json.loads(Path("facts.json").read_text())[name]


def arrays(path: str) -> list[Any]:
    import numpy as np

    return [each for each in np.load(path).values() if each.dtype.kind != "U"]  # irrun's own files have a header.


def agree(actual: list[Any], expected: list[Any]) -> bool:
    import numpy as np

    pairs = ((np.asarray(a), np.asarray(b)) for a, b in zip(actual, expected, strict=True))
    return all(np.abs(a - b).max() <= 1e-3 * np.abs(b).max() for a, b in pairs)


def is_drawing(svg: str) -> bool:
    return svg.count('class="node') > 5


def cases() -> list[Path]:
    return sorted(Path("cases").iterdir())


def on_onnxruntime(path: str | Path) -> list[Any]:
    import numpy as np
    import onnxruntime

    return onnxruntime.InferenceSession(path).run(None, dict(np.load("inputs.npz")))


def fails_on_onnxruntime(path: str | Path) -> bool:
    from onnxruntime.capi.onnxruntime_pybind11_state import Fail

    try:
        on_onnxruntime(path)
    except Fail:
        return True
    return False


def in_each_release(path: str) -> None:
    for python in fact("pythons"):
        subprocess.run([python, "-c", f"{Path(__file__).read_text()}\non_onnxruntime({path!r})"], check=True)


def parsed(path: str) -> Any:
    from jaxlib.mlir import ir
    from jaxlib.mlir._mlir_libs import _jax_mlir_ext
    from jaxlib.mlir.dialects import chlo, stablehlo

    context, registry = ir.Context(), ir.DialectRegistry()
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    stablehlo.register_dialect(context)
    chlo.register_dialect(context)
    return ir.Module.parse(Path(path).read_text(), context)


def on_xla(path: str) -> list[Any]:
    import jax.extend.backend

    backend = jax.extend.backend.get_backend("cpu")
    compiled = backend.compile_and_load(Path(path).read_text(), backend.devices()[:1])
    return jax.device_get(compiled.execute(jax.device_put(arrays("inputs.npz"))))


def transformer() -> tuple[Any, tuple[Any, ...]]:
    """An `nn.Transformer`, with a batch of sources and targets."""
    import torch

    torch.manual_seed(0)
    width, layers, tokens = fact("width"), fact("layers"), fact("tokens")
    model = torch.nn.Transformer(width, 8, layers, layers, 4 * width, batch_first=True).eval().requires_grad_(False)
    return model, (torch.randn(2, tokens, width), torch.randn(2, tokens, width))


def on_both_routes(compile: Callable[[Any, tuple[Any, ...]], Any], model: Any, args: tuple[Any, ...]) -> None:
    """Compile with gradients enabled and without, and hold two calls of each to eager PyTorch."""
    import torch

    for grad in (True, False):
        with torch.set_grad_enabled(grad):
            compiled = compile(model, args)
            for _ in range(2):
                assert torch.allclose(compiled(*args), model(*args), rtol=1e-3, atol=1e-3)


def by_inductor(model: Any, args: tuple[Any, ...]) -> Any:
    import torch

    return torch.compile(model)


def by_onnxruntime(model: Any, args: tuple[Any, ...]) -> Any:
    import onnxruntime
    import torch

    session = onnxruntime.InferenceSession(torch.onnx.export(model, args).model_proto.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    return lambda *args: torch.from_numpy(
        session.run(None, {n: x.numpy() for n, x in zip(names, args, strict=True)})[0]
    )


def reset_inductor() -> None:
    """Give it the cache of a user who has compiled before, but not this model."""
    shutil.rmtree("inductor")
    shutil.copytree("inductor.used", "inductor")
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.path.abspath("inductor")
