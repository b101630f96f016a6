"""Write the files of an input into the current folder, before any clock starts. Each function returns its facts."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnx.version_converter

from irrun._runner import environments

from . import own

OLD_ONNXRUNTIME = "1.17.3"

_HEAD = '<ir_version: 9, opset_import: ["" : 17]>'
_ATTENTION = """attention (float[8,32] x) => (float[8,32] y) {
  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)  kt = Transpose(k)  scores = MatMul(q, kt)
  shares = Softmax(scores)  mixed = MatMul(shares, v)  h = Add(x, mixed)  up = MatMul(h, w1)  gate = Sigmoid(up)
  active = Mul(up, gate)  down = MatMul(active, w2)  y = Add(h, down)
}"""
# ONNX Runtime's FuseReluClip fails on float64.
_RELU_CLIP = """
  wide = Cast<to=11>(given)  low = Constant<value = double {0.5}>()  high = Constant<value = double {4}>()
  positive = Relu(wide)  clipped = Clip(positive, low, high)  planted = Cast<to=1>(clipped)"""


def onnx_model(large: bool) -> dict[str, Any]:
    """`model.onnx` with `inputs.npz` and `outputs.npz`; and copies with a fault in the middle.

    In `changed.onnx` an Add is a Sub, `nan.onnx` has a Log, and `failing.onnx` does not load in ONNX Runtime.
    """
    model = _encoder() if large else _attention()
    onnx.save(model, "model.onnx")
    np.savez("outputs.npz", *own.on_onnxruntime("model.onnx"))
    onnx.save(_planted(model, "planted = Log(given)"), "nan.onnx")
    onnx.save(_planted(model, _RELU_CLIP), "failing.onnx")
    changed = model.graph.node[_after_a_product(model)]
    changed.op_type = "Sub"
    onnx.save(model, "changed.onnx")
    return {"ops": len(model.graph.node), "changed": changed.name}


def _attention() -> onnx.ModelProto:
    model, rng = onnx.parser.parse_model(f"{_HEAD} {_ATTENTION}"), np.random.default_rng(0)
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    for name in ("wq", "wk", "wv", "w1", "w2"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal((32, 32), "f") / 6, name))
    np.savez("inputs.npz", x=rng.standard_normal((8, 32), "f"))
    return model


def _encoder() -> onnx.ModelProto:
    from huggingface_hub import hf_hub_download

    tokens = np.random.default_rng(0).integers(1000, 20000, (4, 64))
    np.savez("inputs.npz", input_ids=tokens, attention_mask=np.ones_like(tokens), token_type_ids=np.zeros_like(tokens))
    published = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return onnx.version_converter.convert_version(published, 17)  # Its own opset has no Relu or Clip for float64.


def _after_a_product(model: onnx.ModelProto) -> int:
    """The position of the middle one among the Adds that read a MatMul."""
    products = {node.output[0] for node in model.graph.node if node.op_type == "MatMul"}
    adds = [at for at, node in enumerate(model.graph.node) if node.op_type == "Add" and products & set(node.input)]
    return adds[(len(adds) - 1) // 2]


def _planted(model: onnx.ModelProto, ops: str) -> onnx.ModelProto:
    """A copy in which `ops`, which make `planted` of `given`, follow an Add in the middle."""
    copy, at = onnx.ModelProto.FromString(model.SerializeToString()), _after_a_product(model)
    nodes = onnx.parser.parse_graph(f"ops (given) => (planted) {{ {ops} }}").node
    nodes[-1].output[0], copy.graph.node[at].output[0] = copy.graph.node[at].output[0], "given"
    for node in reversed(nodes):
        copy.graph.node.insert(at + 1, node)
    return copy


def releases(large: bool) -> dict[str, Any]:
    """Those of `onnx_model`, and an environment with an old ONNX Runtime."""
    old = environments.build(sys.executable, [f"onnxruntime=={OLD_ONNXRUNTIME}", "ml_dtypes"], [])
    versions = [OLD_ONNXRUNTIME, version("onnxruntime")]
    return {**onnx_model(large), "versions": versions, "pythons": [old, sys.executable]}


def suite(large: bool) -> dict[str, Any]:
    """`cases/`, with models of a few ops each, of which every fifth fails to load."""
    rng = np.random.default_rng(0)
    Path("cases").mkdir()
    for case in range(200 if large else 10):
        kinds = rng.choice(["Tanh", "Abs", "Neg", "Softmax", "Sin", "Softplus", "Elu", "Erf"], rng.integers(2, 9))
        ops = "  ".join(f"v{at + 1} = {kind}(v{at})" for at, kind in enumerate(kinds))
        end = _RELU_CLIP if case % 5 == 0 else "planted = Neg(given)"
        graph = f"case (float[8,32] v0) => (float[8,32] planted) {{ {ops}  given = Add(v0, v{len(kinds)}) {end} }}"
        onnx.save(onnx.parser.parse_model(f"{_HEAD} {graph}"), f"cases/{case}.onnx")
    np.savez("inputs.npz", v0=rng.standard_normal((8, 32), "f"))
    return {}


def stablehlo(large: bool) -> dict[str, Any]:
    """`model.mlir`, the gradients of a stack of attention layers in JAX, with `inputs.npz` and `outputs.npz`.

    In `changed.mlir` a tanh is a sine. `passes.txt` has 20 dumps, and that change comes with `pass-13`.
    """
    import jax
    import jax.numpy as jnp

    def loss(weights: list[Any], x: Any) -> Any:
        for wq, wk, wv, up, down in weights:
            h = jax.nn.standardize(x)
            x = x + jax.nn.softmax(h @ wq @ (h @ wk).T / width) @ (h @ wv)
            x = x + jax.nn.gelu(jax.nn.standardize(x) @ up) @ down
        return jnp.mean(x * x)

    (layers, width), rng = (12, 256) if large else (1, 16), np.random.default_rng(0)
    weights = [list(rng.standard_normal((5, width, width), "f") / width**0.5) for _ in range(layers)]
    x = rng.standard_normal((width // 2, width), "f")
    np.savez("inputs.npz", *jax.tree.leaves((weights, x)))
    text = jax.jit(jax.grad(loss)).lower(weights, x).as_text()
    changed = text.replace("stablehlo.tanh", "stablehlo.sine", 1)
    Path("model.mlir").write_text(text)
    Path("changed.mlir").write_text(changed)
    np.savez("outputs.npz", *own.on_xla("model.mlir"))
    with Path("passes.txt").open("w") as log:
        for number in range(1, 21):
            dump = re.sub(
                r"%cst\b|%cst(?=_)", f"%c{number}st", text if number < 13 else changed
            )  # So no two are the same.
            log.write(f"// -----// IR Dump After Pass{number} (pass-{number}) //----- //\n{dump}\n")
    module = own.parsed("model.mlir")
    return {"ops": len(module.body.operations[0].regions[0].blocks[0].operations) - 1}


def torch_module(large: bool) -> dict[str, Any]:
    """No file: a job's process makes `model` and `args` with `own.transformer`."""
    return {"width": 512, "layers": 6, "tokens": 64} if large else {"width": 32, "layers": 1, "tokens": 8}


def exported(large: bool) -> dict[str, Any]:
    """`model.pt2`, the export of that module."""
    import torch

    Path("facts.json").write_text(json.dumps(facts := torch_module(large)))
    torch.export.save(torch.export.export(*own.transformer()), "model.pt2")
    return facts


def for_inductor(large: bool) -> dict[str, Any]:
    """That module, and `inductor.used/`, a cache with what all models share."""
    environ = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": os.path.abspath("inductor")}
    subprocess.run(
        [sys.executable, "-c", "import torch; torch.compile(torch.cos)(torch.ones(3))"], env=environ, check=True
    )
    shutil.copytree("inductor", "inductor.used")
    return torch_module(large)


WRITERS: dict[str, Callable[[bool], dict[str, Any]]] = {
    "onnx": onnx_model,
    "releases": releases,
    "suite": suite,
    "stablehlo": stablehlo,
    "torch": torch_module,
    "pt2": exported,
    "torch-onnxruntime": torch_module,
    "torch-inductor": for_inductor,
}
# What the user has done before the call, if anything.
_MODULE = "import torch\nmodel, args = transformer()"
SETUP = {
    "torch": _MODULE,
    "torch-onnxruntime": f"{_MODULE}\nmodel.requires_grad_()",
    "torch-inductor": f"reset_inductor()\n{_MODULE}\nmodel.requires_grad_()",
}
