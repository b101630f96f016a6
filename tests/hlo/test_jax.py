"""JAX's functions, as StableHLO, as HLO and as optimized HLO, against JAX itself."""

import io
import subprocess
import sys

import numpy as np
import pytest

import irrun
from hlo import oracle
from irrun._formats.parts import text_of_bytecode

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

RNG = np.random.default_rng(0)
X = RNG.normal(size=(6, 8)).astype(np.float32)
PHILOX = lax.RandomAlgorithm.RNG_PHILOX
INDEX = np.array([4, 0, 2, 2], np.int32)


def image(x):
    return x.reshape(1, 2, 4, 6)


def grouped(x, kernel):
    return lax.conv_general_dilated(x, kernel, (1, 2), "SAME", rhs_dilation=(2, 1), feature_group_count=2)


def definite(x):
    return x @ x.T + 6 * jnp.eye(6)


# Grouped, since each row costs a compile.
QUICK = {
    "elementwise": lambda x, i: (jax.nn.gelu(x, False), jnp.arctan2(x, x[0]) % 2, jnp.clip(x, -1, 1).round(), i >> 1),
    "layouts": lambda x, i: (x.T.reshape(4, 12) * 2, (x.reshape(2, 3, 8).transpose(2, 0, 1) @ x[:3]).T),
    "indexing": lambda x, i: (x[i], x.at[i].add(1.0), lax.dynamic_update_slice(x, x[1:5:2, ::-3], (i[0], i[2]))),
    "reductions": lambda x, i: (
        x.argmax(1),
        x.var(0),
        jnp.cumsum(x, 1),
        (x > 0).all(0),
        jnp.argsort(x),
        lax.top_k(x, 3),
    ),
    "control": lambda x, i: (
        lax.fori_loop(0, i[0], lambda n, y: y * 0.5 + n, x),
        lax.switch(i[0], [jnp.sin, jnp.cos, jnp.exp], x),
        lax.cond(x[0, 0] > 0, jnp.abs, jnp.negative, x),
    ),
}
WIDE = {
    "transcendental": lambda x, i: [f(x / 4) for f in (jnp.tan, jnp.arcsin, jnp.arccos, jnp.sinh, jnp.cosh, jnp.cbrt)],
    "special": lambda x, i: (lax.lgamma(x * x + 1), lax.erf_inv(x / 4), jnp.expm1(x), jnp.arctanh(x / 4)),
    "bits": lambda x, i: (lax.clz(i), lax.population_count(~i), x.view(jnp.uint8), i // -3, i.astype(jnp.int4)),
    "narrow": lambda x, i: (x.astype(jnp.bfloat16) * 2, x.astype(jnp.float8_e4m3fn), lax.reduce_precision(x, 5, 3)),
    "complex": lambda x, i: (jnp.fft.rfft(x), jnp.fft.ifft2(x * (1 + 2j)), jnp.fft.irfft(x + 1j), abs(x + 1j)),
    "padding": lambda x, i: (lax.pad(x, 7.0, [(1, -1, 2), (0, 2, 0)]), jnp.concatenate([x, x], 1), jnp.tril(x)),
    "convolution": lambda x, i: jax.value_and_grad(lambda k: (grouped(image(x), k) ** 2).sum())(x.reshape(4, 1, 3, 4)),
    "transposed convolution": lambda x, i: lax.conv_transpose(image(x), x.reshape(2, 2, 6, 2), (2, 2), "VALID"),
    "pooling": lambda x, i: jax.value_and_grad(
        lambda y: lax.reduce_window(y, -jnp.inf, lax.max, (2, 3), (2, 2), "SAME").sum()
    )(x),
    "batched indexing": lambda x, i: jax.grad(lambda y: (jax.vmap(lambda row, n: row[n])(y[:4], i) ** 2).sum())(x),
    "library fusions": lambda x, i: jax.nn.softmax(jnp.tile(x, (32, 16)) @ jnp.tile(x, (32, 16)).T / 99).sum(0),
    "threefry": lambda x, i: jax.random.uniform(jax.random.key(i[0]), (3, 5)),
    "bit generator": lambda x, i: lax.rng_bit_generator(i.astype(jnp.uint32), (3, 4), algorithm=PHILOX),
    "solve": lambda x, i: (jnp.linalg.cholesky(definite(x)), jnp.linalg.solve(definite(x), x), lax.linalg.lu(x)),
    "decompositions": lambda x, i: (jnp.linalg.qr(x.T), jnp.linalg.eigvalsh(definite(x)), jnp.linalg.pinv(x)),
    "barrier": lambda x, i: (lax.optimization_barrier((x, i)), lax.approx_max_k(x, 2)),
}  # fmt: skip


def forms(function, *args):
    lowered = jax.jit(function, keep_unused=True).lower(*args)
    compiled = lowered.compile()
    return lowered, lowered.as_text("hlo", debug_info=True), compiled, jax.tree.leaves(compiled(*args))


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(name, marks=pytest.mark.full) for name in WIDE)])
def test_a_function_agrees_with_jax_before_and_after_optimization(name):
    _, hlo, compiled, expected = forms({**QUICK, **WIDE}[name], X, INDEX)
    for source in (hlo, compiled):
        program = irrun.load(source, (X, INDEX))
        assert (program.format, program.problems, program.notes) == ("hlo", [], ())
        oracle.assert_same(irrun.run(program).outputs, expected, 2e-5)


def transformer_loss(params, tokens):
    def normalized(h):
        return (h - h.mean(-1, keepdims=True)) * lax.rsqrt(h.var(-1, keepdims=True) + 1e-5)

    def block(h, layer):
        with jax.named_scope("attention"):
            q, k, v = jnp.einsum("btd,sdnh->sbnth", normalized(h), layer["qkv"])
            scores = jnp.where(jnp.tri(h.shape[1], dtype=bool), q @ k.swapaxes(-1, -2) / 2, -1e9)
            h += (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(h.shape)
        return h + jax.nn.gelu(normalized(h) @ layer["up"]) @ layer["down"], None

    hidden, _ = lax.scan(block, params["embedding"][tokens[:, :-1]], params["layers"])
    scores = jax.nn.log_softmax(hidden @ params["embedding"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], -1).mean()


@pytest.mark.slow
def test_a_transformer_with_a_scan_and_a_gradient_agrees_with_jax():
    def weights(*shape):
        return RNG.normal(0, 0.3, shape).astype(np.float32)

    layers = {"qkv": weights(3, 3, 16, 4, 4), "up": weights(3, 16, 32), "down": weights(3, 32, 16)}
    args = {"embedding": weights(20, 16), "layers": layers}, RNG.integers(0, 20, (2, 9), np.int32)
    lowered, hlo, compiled, expected = forms(jax.value_and_grad(transformer_loss), *args)
    for source, given, format in (
        (lowered, args, "stablehlo"),
        (hlo, jax.tree.leaves(args), "hlo"),
        (compiled, args, "hlo"),
    ):
        program = irrun.load(source, given)
        assert program.format == format
        oracle.assert_same(irrun.run(program).outputs, expected, 2e-5)
    origins = [node.origin for node in program.entry.walk() if "attention" in node.origin.module]
    assert __file__ in {origin.file for origin in origins}


def test_arguments_reach_every_stage_as_jax_passes_them():
    table = np.arange(300, dtype=np.float32)  # Long enough for a printer to elide.
    function = jax.jit(lambda tree, power, unused, scale: tree["b"] ** power * scale + table, static_argnums=1)
    tree = {"b": np.linspace(0, 1, 300), "a": X}
    expected = [function(tree, 2, X, scale=3)]
    oracle.assert_same(irrun.run(function, (tree, 2, X), kwargs={"scale": 3}).outputs, expected, 1e-6)
    traced = function.trace(tree, 2, X, scale=3)
    exported = jax.export.export(function, platforms=["tpu", "cpu"])(tree, 2, X, scale=3)
    for stage in traced, traced.lower(), traced.lower().compile(), exported:
        oracle.assert_same(irrun.run(stage, (tree, X), kwargs={"scale": 3}).outputs, expected, 1e-6)
    module = traced.lower().compiler_ir()
    oracle.assert_same(irrun.run(module, (tree["b"].astype(np.float32), np.int32(3))).outputs, expected, 1e-6)
    with pytest.raises(irrun.IrrunError, match="takes 4 array"):
        irrun.load(exported, (X,))
    with pytest.raises(irrun.IrrunError, match="Pass args"):
        irrun.load(function)


@pytest.mark.slow
def test_bytecode_and_portable_artifacts_keep_their_constants_and_locations():
    function = jax.jit(lambda x: jnp.tanh(x) * X)
    bytecode = io.BytesIO()
    function.lower(X).compiler_ir().operation.write_bytecode(bytecode)
    for data in bytecode.getvalue(), jax.export.export(function)(X).mlir_module_serialized:
        text = text_of_bytecode(data, "model.mlirbc")
        assert __file__ in text
        oracle.assert_same(irrun.run(text, X).outputs, [function(X)], 1e-6)
    with pytest.raises(irrun.IrrunError, match=r"model\.mlirbc is damaged"):
        text_of_bytecode(data[:200], "model.mlirbc")


@pytest.mark.full
def test_bytecode_of_a_dialect_that_jaxlib_lacks_goes_through_iree():
    pytest.importorskip("iree.compiler")
    tensor = "!torch.vtensor<[2],f32>"
    body = f"%0 = torch.aten.relu %x : {tensor} -> {tensor} return %0 : {tensor}"
    text = f"func.func @f(%x: {tensor}) -> {tensor} {{ {body} }}"
    script = "import sys; from iree.compiler import ir; m = ir.Module.parse(sys.argv[1], ir.Context()); "
    script += "m.operation.write_bytecode(sys.stdout.buffer)"
    data = subprocess.run([sys.executable, "-c", script, text], capture_output=True, check=True).stdout
    assert "torch.aten.relu" in text_of_bytecode(data, "relu.mlirbc")


def test_xlas_own_comparator_of_floats_runs_on_whole_arrays():
    trace = irrun.run(jax.jit(jnp.argsort).lower(X).compile(), (X,))
    np.testing.assert_array_equal(trace.outputs[0], np.argsort(X, kind="stable"))
    assert [step.children for step in trace._steps if step.op == "hlo.sort"] == [()]
