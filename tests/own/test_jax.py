"""A JAX function as its user calls it: options, callbacks, names, gradients, and the unjitted function as reference."""

import subprocess
import sys
import threading

import numpy as np
import pytest

import irrun

jax = pytest.importorskip("jax")
from jax.experimental import io_callback  # noqa: E402
from jax.extend.core import Primitive  # noqa: E402
from jax.interpreters import mlir  # noqa: E402

jnp = jax.numpy

X = np.linspace(-1, 2, 4, dtype=np.float32)
PARAMS = {"dense": {"kernel": np.eye(4, dtype=np.float32) * 2, "bias": X}, "unused": X}
FAST = {"xla_cpu_enable_fast_math": True, "xla_cpu_fast_math_honor_nans": False, "xla_cpu_fast_math_honor_infs": False}
WITH_NAN = np.array([np.nan, 1, np.nan, 3], np.float32)


def dense(params, x, scale=1):
    return jnp.tanh(x @ params["dense"]["kernel"] + params["dense"]["bias"]) * scale


def without_nans(x):
    return jnp.where(jnp.isnan(x), 0, x) + jnp.cos(jnp.arange(4.0))


# Options


@pytest.mark.slow
def test_compiler_options_decide_the_verdict_and_reach_the_reproducer(tmp_path):
    function = jax.jit(without_nans, compiler_options=FAST)
    assert np.isnan(function(WITH_NAN)).any() and irrun.check(jax.jit(without_nans), (WITH_NAN,)).ok
    culprit = next(irrun.find_culprits(function, (WITH_NAN,), progress=False))
    assert culprit.confirmed and "stablehlo.compare" in culprit.ops and "stablehlo.add" not in culprit.ops
    culprit.save(tmp_path / "bug")
    script = subprocess.run([sys.executable, tmp_path / "bug/repro.py"], capture_output=True, text=True)
    assert "MISMATCH" in script.stderr
    assert "compiler option xla_cpu_enable_fast_math off cures it" in str(culprit.explain())


def test_the_options_of_each_stage_count():
    function = jax.jit(without_nans, compiler_options=FAST)
    compiled = jax.jit(without_nans).lower(WITH_NAN).compile(compiler_options=FAST)
    for source in function, function.lower(WITH_NAN), compiled:
        outcome = irrun.check(source, (WITH_NAN,))
        assert outcome.stage == "mismatch" and "xla_cpu_enable_fast_math=True" in " ".join(outcome.covered)
    assert "not the executable itself" in " ".join(outcome.covered)
    assert irrun.check(function, (WITH_NAN,), backend=irrun.backend("xla", compiler_options=dict.fromkeys(FAST))).ok
    assert not irrun.check(without_nans, (WITH_NAN,), backend=irrun.backend("xla", compiler_options=FAST)).ok


def test_an_option_that_xla_lacks_is_no_failure_of_xla():
    with pytest.raises(irrun.IrrunError, match="refuses one of the compiler options"):
        irrun.check(jax.jit(without_nans, compiler_options={"xla_no_such_option": 1}), (X,))
    with pytest.raises(irrun.IrrunError, match="compiler_options is a dict"):
        irrun.check(without_nans, (X,), backend=irrun.backend("xla", compiler_options=["fast"]))


def steps_for(program, **options):
    from irrun._compilers.backend import steps_of
    from irrun._compilers.registry import resolve

    return "\n".join(code for _, code in steps_of(resolve(irrun.backend("xla", **options), program), program))


def test_the_config_and_the_flags_of_this_process_are_in_the_steps(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true --xla_dump_to=/private --xla_disable_hlo_passes=a")
    jax.config.update("jax_disable_most_optimizations", True)
    try:
        program = irrun.load(without_nans, (X,))
    finally:
        jax.config.update("jax_disable_most_optimizations", False)
    code = steps_for(program, xla_flags=["--xla_disable_hlo_passes=b", "--xla_cpu_use_xnnpack=false"])
    assert "'xla_backend_optimization_level': 0" in code and "/private" not in code
    assert "--xla_cpu_enable_fast_math=true" in code and "xnnpack" in code and "passes = 'a,b'" in code


def test_static_and_donated_arguments_and_64_bits():
    function = jax.jit(dense, static_argnames="scale", donate_argnums=1)
    with jax.enable_x64():
        x = jnp.asarray(X, "float64")
        assert irrun.check(function, (PARAMS, x), kwargs={"scale": 3}).ok
        program = irrun.load(function, (PARAMS, x, 3))
    assert not x.is_deleted() and str(program.entry.outputs[0].type) == "f64[4]"
    from irrun._judge.exposure import exposed

    assert "jax.buffer_donor" in exposed(program).program.to_text()


def test_a_plain_function_is_jaxs_by_its_arguments_or_its_code():
    pytest.importorskip("torch")
    assert irrun.load(lambda x: x * 2, (jnp.asarray(X),)).format == "stablehlo"
    assert irrun.load(dense, (PARAMS, X)).format == "stablehlo"
    assert irrun.load(jax.grad(lambda x: (x * x).sum()), (X,)).format == "stablehlo"
    assert irrun.load(lambda x: x * 2, (X,)).format == "aten"


# Callbacks


def test_a_function_with_a_pure_callback_gets_a_verdict():
    def function(x):
        jax.debug.print("{}", x, ordered=True)
        return jax.pure_callback(lambda y: jnp.sin(y) * 2.0, x, x * 2) + 1

    np.testing.assert_allclose(irrun.run(function, (X,)).outputs[-1], np.sin(X * 2) * 2 + 1, 1e-6)
    for source in jax.jit(function), jax.jit(function).lower(X).compile():
        outcome = irrun.check(source, (X,))
        assert outcome.ok and "copies of its Python callbacks" in outcome.covered
    assert irrun.compare(function, (X,), reference="eager").ok


class Counter:
    def __init__(self):
        self.count, self.rng = 0, np.random.default_rng(0)

    def add(self, x):
        self.count += 1

    def draw(self, x):
        return x + self.rng.random(x.shape, np.float32) + self.count


def test_callbacks_with_state_run_on_copies():
    counter, methods = Counter(), (Counter.add, Counter.draw)

    @jax.jit
    def function(x):
        for _ in range(2):
            io_callback(counter.add, None, x, ordered=True)
            x = io_callback(counter.draw, x, x, ordered=True) * 2
        return x

    comparison = irrun.compare(function, inputs=[(X,), (X + 1,)], reference="eager")
    assert comparison.ok, comparison.summary
    result = irrun.run(function, (X,)).outputs[-1]
    assert counter.count == 0 and (Counter.add, Counter.draw) == methods
    np.testing.assert_allclose(result, function(X), 1e-6)


def test_a_callback_that_cannot_be_repeated_or_sent_is_not_known():
    state, lock = np.random.get_state()[1].copy(), threading.Lock()

    def locked(x):
        with lock:
            return x

    noisy = irrun.check(jax.jit(lambda x: io_callback(lambda: np.random.rand(4).astype("f"), x) + x), (X,))
    assert noisy.stage == "unknown" and "other results each time" in noisy.message
    np.testing.assert_array_equal(np.random.get_state()[1], state)
    assert irrun.check(jax.jit(lambda x: jax.pure_callback(locked, x, x)), (X,)).stage == "unknown"
    assert irrun.check(jax.jit(lambda x: [jax.debug.callback(locked, x), x * 2][1]), (X,)).ok


def test_a_debug_callback_sees_only_the_users_own_call(tmp_path):
    def log(x):
        with (tmp_path / "log").open("a") as file:
            print(x.tolist(), file=file)

    assert irrun.compare(jax.jit(lambda x: [jax.debug.callback(log, x * 2), x + 1][1]), (X,)).ok
    assert (tmp_path / "log").read_text() == f"{(X * 2).tolist()}\n"


def test_a_callback_that_raises_is_no_failure_of_xla():
    with pytest.raises(irrun.IrrunError, match="callback of the function raised"):
        irrun.check(jax.jit(lambda x: jax.pure_callback(lambda y: 1 / 0, x, x)), (X,))


@pytest.mark.slow
def test_a_culprit_behind_a_callback_leaves_the_callback_out(tmp_path):
    function = jax.jit(lambda x: without_nans(jax.pure_callback(np.log, x, x)), compiler_options=FAST)
    culprit = next(irrun.find_culprits(function, (X,), progress=False))
    culprit.save(tmp_path / "bug")
    assert culprit.confirmed and "stablehlo.custom_call" not in culprit.ops
    assert "pickle" not in (tmp_path / "bug/repro.py").read_text()


def test_a_reproducer_that_holds_a_callback_says_so():
    from irrun._formats.hollow import hollow

    assert "callbacks, pickled" in hollow(irrun.load(jax.jit(lambda x: jax.pure_callback(np.sin, x, x)), (X,))).remains
    assert not hollow(irrun.load(jax.jit(lambda x: jax.debug.print("{}", x)), (X,))).remains


# Names


def test_inputs_are_named_by_their_paths():
    program = irrun.load(dense, (PARAMS, X))
    kernel, bias = "params['dense']['kernel']", "params['dense']['bias']"
    assert [value.name for value in program.entry.inputs] == [bias, kernel, "x"]
    trace = irrun.run(program)
    for name in kernel, "%arg1", "arg1":
        np.testing.assert_array_equal(trace[name], PARAMS["dense"]["kernel"])
    assert "params[&#x27;dense&#x27;]" in program.to_svg().replace("'", "&#x27;").replace("&#39;", "&#x27;")
    with pytest.raises(irrun.IrrunError, match=r"params\['dense'\]\['kernel'\] must be f32\[4, 4\]"):
        irrun.load(program, {kernel: X, bias: X, "x": X})
    spoiled = {"dense": {**PARAMS["dense"], "bias": WITH_NAN}}
    assert irrun.find_nan(dense, (spoiled, X)).name == bias


def test_a_program_takes_its_arguments_in_every_way():
    function = jax.jit(dense, static_argnums=2)
    program, (bias, kernel) = irrun.load(function, (PARAMS, X, 3)), jax.tree.leaves(PARAMS["dense"])
    by_path = {"params['dense']['kernel']": kernel, "params['dense']['bias']": bias, "x": -X}
    ways = [(PARAMS, -X, 3), (bias, kernel, -X), by_path, {"x": -X, "params": PARAMS}]
    ways.append({"%arg0": bias, "arg1": kernel, "%arg2": -X})
    runs = [(program, args) for args in ways] + [(function.lower(PARAMS, X, 3), by_path)]
    for source, args in runs:
        np.testing.assert_allclose(irrun.run(source, args).outputs[0], function(PARAMS, -X, 3), 1e-6)
    with pytest.raises(irrun.IrrunError):
        irrun.load(program, (PARAMS, X, 4))


def test_the_text_of_a_cut_keeps_valid_names():
    from irrun._judge.exposure import exposed

    text = exposed(irrun.load(dense, (PARAMS, X))).program.to_text()
    assert "params" not in text and irrun.load(text).problems == []


# Gradients


def root(x):
    y = x * 2
    return jnp.sqrt(y).sum()


def trap(x):
    y = jnp.sqrt(x)
    return jnp.where(x > 0, y, 0).sum()


def length(x):
    y = x * 2
    return jnp.linalg.norm(y) + 1


def lengths(x):
    y = jnp.linalg.norm(x + 1)
    return jnp.linalg.norm(x) + y


def rows(x):
    def step(total, row):
        return total + jnp.sqrt(row), None

    return jax.lax.scan(step, 0.0, x)[0]


def branch(x):
    def taken(y):
        return jnp.sqrt(y * 2).sum()

    return jax.lax.cond(x[0] == 0, taken, jnp.sum, x)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.value_and_grad])
@pytest.mark.parametrize(
    ("function", "x", "code"),
    [
        (root, np.abs(X), "return jnp.sqrt(y).sum()"),
        (trap, X, "y = jnp.sqrt(x)"),
        (length, X * 0, "return jnp.linalg.norm(y) + 1"),
        (rows, X * 0, "total + jnp.sqrt(row)"),
        (branch, X * 0, "jnp.sqrt(y * 2)"),
        (lengths, X * 0, "return jnp.linalg.norm(x) + y"),
    ],
)
def test_a_gradients_nan_is_at_the_users_line(differentiate, function, x, code):
    summary = irrun.find_nan(jax.jit(differentiate(function)), (x,)).summary
    assert "NaN in the gradient of" in summary and "test_jax.py" in summary and code in summary, summary


def test_forward_ops_are_not_taken_for_the_gradients():
    program = irrun.load(jax.value_and_grad(lambda x: jnp.tanh(jnp.sqrt(x)).sum()), (X,))
    marks = {node.op: node.origin.backward for node in program.nodes}
    assert marks["stablehlo.divide"] and not marks["stablehlo.sqrt"] and not marks["stablehlo.tanh"]
    assert "gradient" not in irrun.find_nan(program).summary


# The unjitted function


def test_rounding_is_no_fault_of_jit():
    def function(params, x, key, steps):
        x = jax.lax.fori_loop(0, steps, lambda _, y: jax.nn.softmax(dense(params, y, 3)), x)
        return {"x": x.astype(jnp.bfloat16) * 3 + 0.1, "noise": jax.random.normal(key, (3,)), "key": key}

    comparison = irrun.compare(
        jax.jit(function, static_argnums=3), (PARAMS, X, jax.random.key(0), 3), reference="eager"
    )
    assert comparison.ok and "against eager JAX" in comparison.summary


def test_a_fault_of_tracing_shows_only_against_eager():
    settings = {"scale": 2}
    function = jax.jit(lambda x: x * settings["scale"])
    function(X)
    settings["scale"] = 3
    assert irrun.compare(function, (X,)).ok
    comparison = irrun.compare(function, (X,), reference="eager")
    assert not comparison.ok and "fault is in tracing:" in comparison.summary
    assert comparison.outcome.stage == "mismatch"


def test_a_wrong_lowering_is_blamed_at_its_line():
    triple = Primitive("triple")
    triple.def_impl(lambda x: x * 3)
    triple.def_abstract_eval(lambda x: x)
    mlir.register_lowering(triple, mlir.lower_fun(lambda x: x + x, multiple_results=False))

    def function(x):
        y = triple.bind(jnp.sin(x))
        return jnp.cos(y) + 1

    comparison = irrun.compare(function, (X,), reference="eager")
    assert not comparison.ok and "primitive triple" in comparison.summary
    assert comparison.first_mismatch.op == "stablehlo.add" and "triple.bind" in comparison.first_mismatch.origin.code


def test_eager_vouches_for_what_the_engine_cannot_run():
    function, matrix = jax.jit(lambda x: abs(jnp.linalg.eigvals(x)).sum()), np.outer(X, X + 3)
    assert irrun.check(function, (matrix,)).stage == "unknown"
    assert irrun.compare(function, (matrix,), reference="eager").ok


def test_eager_needs_code_and_is_the_default_for_pytorch():
    lowered = jax.jit(without_nans).lower(X)
    for source in lowered, lowered.as_text():
        with pytest.raises(irrun.IrrunError, match="needs code to call"):
            irrun.compare(source, (X,), reference="eager")
    torch = pytest.importorskip("torch")
    assert irrun.compare(torch.nn.Tanh(), (torch.ones(2),), reference="eager").ok
