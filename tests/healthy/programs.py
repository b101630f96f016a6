"""Seeded random programs with nothing wrong in them, in PyTorch, ONNX and JAX.

Each is a short chain of ops on matrices, in some float type and at some scale, so that overflow, cancellation, ties,
saturation and ill conditioning all occur. Every value is a matrix of `SHAPE`.
"""

import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np

SHAPE = (8, 8)
SCALES = (1e-4, 0.05, 1, 1, 1, 4, 30, 300)

# By name: the op in PyTorch, as ONNX nodes, and in JAX; or None. `a` and `b` are earlier values, `w` is a weight and
# `c` a number. In ONNX the result is `y`, and names that begin with `t` are the op's own.
OPS = {
    "add": ("a + b", "y = Add(a, b)", "a + b"),
    "sub": ("a - b", "y = Sub(a, b)", "a - b"),
    "mul": ("a * b", "y = Mul(a, b)", "a * b"),
    "div": ("a / b", "y = Div(a, b)", "a / b"),
    "scale": ("a * c", "y = Mul(a, c)", "a * c"),
    "shift": ("a + c", "y = Add(a, c)", "a + c"),
    "max": ("torch.maximum(a, b)", "y = Max(a, b)", "jnp.maximum(a, b)"),
    "matmul": ("a @ b", "y = MatMul(a, b)", "a @ b"),
    "linear": ("F.linear(a, w, w[0])", "y = Gemm<transB = 1>(a, w, w)", "a @ w.T + w[0]"),
    "transpose": ("a.t()", "y = Transpose(a)", "a.T"),
    "exp": ("a.exp()", "y = Exp(a)", "jnp.exp(a)"),
    "log": ("a.abs().log()", "t = Abs(a); y = Log(t)", "jnp.log(jnp.abs(a))"),
    "sqrt": ("a.abs().sqrt()", "t = Abs(a); y = Sqrt(t)", "jnp.sqrt(jnp.abs(a))"),
    "rsqrt": ("a.abs().rsqrt()", "t = Abs(a); t2 = Sqrt(t); y = Reciprocal(t2)", "lax.rsqrt(jnp.abs(a))"),
    "pow": ("a.abs() ** c", "t = Abs(a); y = Pow(t, c)", "jnp.abs(a) ** c"),
    "sin": ("a.sin()", "y = Sin(a)", "jnp.sin(a)"),
    "cos": ("a.cos()", "y = Cos(a)", "jnp.cos(a)"),
    "tanh": ("a.tanh()", "y = Tanh(a)", "jnp.tanh(a)"),
    "erf": ("a.erf()", "y = Erf(a)", "lax.erf(a)"),
    "sigmoid": ("a.sigmoid()", "y = Sigmoid(a)", "nn.sigmoid(a)"),
    "relu": ("a.relu()", "y = Relu(a)", "nn.relu(a)"),
    "elu": ("F.elu(a)", "y = Elu(a)", "nn.elu(a)"),
    "gelu": ("F.gelu(a)", "y = Gelu(a)", "nn.gelu(a)"),
    "silu": ("F.silu(a)", "t = Sigmoid(a); y = Mul(a, t)", "nn.silu(a)"),
    "softplus": ("F.softplus(a)", "y = Softplus(a)", "nn.softplus(a)"),
    "hardswish": ("F.hardswish(a)", "y = HardSwish(a)", "nn.hard_swish(a)"),
    "clip": ("a.clamp(min=c)", "y = Clip(a, c)", "jnp.clip(a, c)"),
    "floor": ("a.floor()", "y = Floor(a)", "jnp.floor(a)"),
    "round": ("a.round()", "y = Round(a)", "jnp.round(a)"),
    "where": ("torch.where(a > b, a, w)", "t = Greater(a, b); y = Where(t, a, w)", "jnp.where(a > b, a, w)"),
    "softmax": ("a.softmax(-1)", "y = Softmax(a)", "nn.softmax(a)"),
    "log_softmax": ("a.log_softmax(-1)", "y = LogSoftmax(a)", "nn.log_softmax(a)"),
    "layer_norm": ("F.layer_norm(a, (8,))", "y = LayerNormalization(a, ones)", "nn.standardize(a)"),
    "sum": ("a.sum(1, True) + b", "t = ReduceSum(a, axes); y = Add(t, b)", "a.sum(1, keepdims=True) + b"),
    "center": ("a - a.mean(1, True)", "t = ReduceMean(a, axes); y = Sub(a, t)", "a - a.mean(1, keepdims=True)"),
    "cumsum": ("a.cumsum(1)", "y = CumSum(a, axis)", "jnp.cumsum(a, 1)"),
    "top_k": (
        "b.gather(1, a.topk(8, sorted=False).indices)",
        "t, t2 = TopK<sorted = 0>(a, eight); y = GatherElements<axis = 1>(b, t2)",
        "lax.sort((a, b), 1, is_stable=False)[1]",
    ),
    "argmax": (
        "a.argmax(1, True) + b",
        "t = ArgMax<axis = 1>(a); t2 = CastLike(t, b); y = Add(t2, b)",
        "a.argmax(1, keepdims=True) + b",
    ),
    "integer": ("a.int().to(a.dtype)", "t = Cast<to = 6>(a); y = CastLike(t, a)", "a.astype('int32').astype(a.dtype)"),
    "half": ("a.half().to(a.dtype)", "t = Cast<to = 10>(a); y = CastLike(t, a)", "a.astype('float16').astype(a.dtype)"),
    "cholesky": (
        "torch.linalg.cholesky_ex(a.float() @ a.float().T)[0].to(a.dtype)",
        None,
        "jnp.linalg.cholesky(a.astype('float32') @ a.astype('float32').T).astype(a.dtype)",
    ),
    "dropout": ("F.dropout(a, 0.3)", None, None),
}
TORCH, ONNX, JAX = range(3)
DTYPES = {
    TORCH: ("float32", "float32", "float16", "bfloat16", "float64"),
    ONNX: ("float32", "float32", "float16"),
    JAX: ("float32", "float32", "float16", "bfloat16"),
}


@dataclass(frozen=True)
class Chain:
    """Each step is an op's name, the places of its operands among the values so far, and its number."""

    dialect: int
    steps: list
    inputs: tuple
    weight: np.ndarray

    def __str__(self):
        steps = " ".join(f"{name}({a}, {b})" for name, a, b, _ in self.steps)
        return f"{self.weight.dtype}, up to {max(float(abs(each).max()) for each in self.inputs):.2g}: {steps}"

    def evaluate(self, values, weight, names):
        values = list(values)
        for name, a, b, c in self.steps:
            values.append(eval(OPS[name][self.dialect], {**names, "a": values[a], "b": values[b], "c": c, "w": weight}))
        return values[-1]


def chain(dialect, seed):
    choices, rng = random.Random(seed), np.random.default_rng(seed)
    dtype = choices.choice(DTYPES[dialect])
    dtype = np.dtype(getattr(ml_dtypes, dtype, dtype))
    names = [name for name, forms in OPS.items() if forms[dialect]]
    steps = [
        (choices.choice(names), count + 1, choices.randrange(count + 2), choices.choice((-3.0, 0.1, 0.5, 2.0, 20.0)))
        for count in range(choices.randint(1, 6))
    ]
    scale = choices.choice(SCALES)
    x, y, weight = (rng.normal(size=SHAPE) * size for size in (scale, scale, 0.35))
    return Chain(dialect, steps, (x.astype(dtype), y.astype(dtype)), weight.astype(dtype))


def as_torch(chain):
    import torch

    def tensor(array):
        return torch.tensor(array.astype("float64")).to(getattr(torch, array.dtype.name))

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", tensor(chain.weight))

        def forward(self, x, y):
            return chain.evaluate((x, y), self.weight, {"torch": torch, "F": torch.nn.functional})

    return Model().eval(), tuple(map(tensor, chain.inputs))


def as_onnx(chain):
    import re

    import onnx

    constants = {"w": chain.weight, "ones": np.ones(8, chain.weight.dtype)}
    constants |= {"axes": np.int64([1]), "axis": np.int64(1), "eight": np.int64([8])}
    lines = []
    for place, (name, a, b, c) in enumerate(chain.steps, 2):
        constants[f"c{place}"] = np.array(c, chain.weight.dtype)
        names = {"a": f"v{a}", "b": f"v{b}", "y": f"v{place}", "c": f"c{place}", "t": f"t{place}", "t2": f"u{place}"}
        lines += re.sub(r"\w+", lambda word, names=names: names.get(word[0], word[0]), OPS[name][ONNX]).split("; ")
    type = {"float32": "float"}.get(chain.weight.dtype.name, chain.weight.dtype.name) + "[8, 8]"
    head = f'<ir_version: 10, opset_import: ["" : 20]> g ({type} v0, {type} v1) => ({type} v{len(chain.steps) + 1})'
    model = onnx.parser.parse_model(head + " {\n" + "\n".join(lines) + "\n}")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(constants[n]), n) for n in constants if n in used
    )
    return model, chain.inputs


def as_jax(chain):
    import jax

    names = {"jnp": jax.numpy, "lax": jax.lax, "nn": jax.nn}
    function = jax.jit(lambda x, y: chain.evaluate((x, y), jax.numpy.asarray(chain.weight), names), keep_unused=True)
    return function.lower(*chain.inputs).as_text(), chain.inputs


def program(dialect, seed):
    """A source and its arguments."""
    return (as_torch, as_onnx, as_jax)[dialect](chain(dialect, seed))
