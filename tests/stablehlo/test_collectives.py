"""`shard_map`, `pmap` and collectives, against JAX itself on four CPU devices."""

import functools

import numpy as np
import pytest

import irrun

jax = pytest.importorskip("jax")
jnp, lax, P = jax.numpy, jax.lax, jax.sharding.PartitionSpec

X = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
BOTH = ("i", "j")


@functools.cache
def devices():
    """Of a client of their own, since this process may have started JAX with one device."""
    from jaxlib import xla_client

    return xla_client.make_cpu_client(num_devices=4).local_devices()


def mapped(body, ins=P("i", "j"), outs=P("i", "j"), **options):  # noqa: B008
    mesh = jax.sharding.Mesh(np.reshape(devices(), (2, 2)), BOTH)
    return jax.shard_map(body, mesh=mesh, in_specs=ins, out_specs=outs, **options)


def uneven_loop(x):
    return lax.fori_loop(0, lax.axis_index(BOTH), lambda n, y: y * 2 + n, x)


def branch_with_a_sum(x):
    return lax.cond(lax.axis_index("i") == 0, lambda y: y + lax.psum(y, "j"), jnp.negative, x)


def ring(x):
    step = lambda y, _: (jnp.tanh(lax.ppermute(y, BOTH, [(n, (n + 1) % 4) for n in range(4)])), y.sum())  # noqa: E731
    return lax.scan(step, x, length=3)[0]


def loss(x):
    return mapped(lambda y: lax.pmean(jnp.tanh(y @ lax.all_gather(y, "i", tiled=True)[:2]).sum(), BOTH), outs=P())(x)


CASES = {
    "psum": lambda: mapped(lambda x: lax.psum(x, "j"), outs=P("i")),
    "pmax": lambda: mapped(lambda x: lax.pmax(x, BOTH) - lax.pmin(x, BOTH), outs=P()),
    "narrow sum": lambda: mapped(lambda x: lax.psum(x.astype(jnp.bfloat16), BOTH), outs=P()),
    "integers": lambda: mapped(lambda x: lax.psum(((x * 50).astype("int8"), x > 0), "i"), outs=P(None, "j")),
    "all_gather": lambda: mapped(lambda x: lax.all_gather(x, "j", axis=1, tiled=True)[:, 1:3]),
    "reduce_scatter": lambda: mapped(lambda x: lax.psum_scatter(x, ("j", "i"), tiled=True)),
    "all_to_all": lambda: mapped(lambda x: lax.all_to_all(x, "i", 0, 1, tiled=True)),
    "ppermute": lambda: mapped(lambda x: lax.ppermute(x, "j", [(0, 1)])),
    "axis_index": lambda: mapped(lambda x: x * lax.axis_index("i") + lax.axis_index("j"), P(("j", "i")), P(BOTH)),
    "uneven loop": lambda: mapped(uneven_loop),
    "branches": lambda: mapped(branch_with_a_sum),
    "ring": lambda: mapped(ring),
    "gradient": lambda: jax.value_and_grad(loss),
    "one manual axis": lambda: mapped(
        lambda x: lax.psum(x, "j") + x * lax.axis_index("j"), P(None, "j"), P("j"), axis_names={"j"}
    ),
    "nested": lambda: mapped(
        lambda x: jax.shard_map(lambda y: lax.psum(y, "j"), in_specs=P("j"), out_specs=P(), axis_names={"j"})(x) * 2,
        P("i"),
        P("i"),
        axis_names={"i"},
    ),
    "callback": lambda: mapped(lambda x: jax.pure_callback(np.flipud, x, x), check_vma=False),
}


@pytest.mark.parametrize("name", CASES)
def test_the_engine_agrees_with_jax(name):
    function = jax.jit(CASES[name]())
    for ours, theirs in zip(irrun.run(function, (X,)).outputs, jax.tree.leaves(function(X)), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours.astype("f"), np.asarray(theirs, "f"), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_xla_is_judged_on_host_devices(name):
    comparison = irrun.compare(jax.jit(CASES[name]()), (X,))
    assert comparison.ok, comparison.summary
    assert "4 host devices" in comparison.outcome.covered


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_of_collectives_on_random_meshes(seed):
    rng = np.random.default_rng(seed)
    grid = np.reshape([devices()[each] for each in rng.permutation(4)], [(2, 2), (4, 1), (1, 4)][seed % 3])
    groups, specs = ["i", "j", BOTH, ("j", "i")], [P("i", "j"), P("j", "i"), P(BOTH), P(None, ("j", "i"))]
    moves = [
        lambda x, axes: lax.psum(x, axes) - x,
        lambda x, axes: lax.pmax(x, axes) + x,
        lambda x, axes: lax.all_to_all(x, axes, 0, 0, tiled=True),
        lambda x, axes: lax.psum_scatter(
            lax.all_gather(x, axes, axis=1, tiled=True)[:, ::-1], axes, scatter_dimension=1, tiled=True
        ),
        lambda x, axes: lax.ppermute(x, axes, [(0, lax.axis_size(axes) - 1)]) + x,
        lambda x, axes: lax.switch(lax.axis_index(axes), [jnp.negative, jnp.flipud, jnp.abs], x),
    ]
    chain = [(moves[rng.integers(len(moves))], groups[rng.integers(4)]) for _ in range(5)]
    ins, outs = (specs[each] for each in rng.integers(4, size=2))

    def body(x):
        return functools.reduce(lambda y, step: step[0](y, step[1]), chain, x)

    mesh, x = jax.sharding.Mesh(grid, BOTH), rng.integers(-9, 9, (16, 8), np.int32)
    function = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=ins, out_specs=outs, check_vma=False))
    np.testing.assert_array_equal(irrun.run(function, (x,)).outputs[0], function(x))


def test_pmap():
    def body(x, power, y):
        return lax.pmean(x**power, "i") + y * lax.axis_index("i")

    function = jax.pmap(body, "i", in_axes=(0, None, None), static_broadcasted_argnums=1, devices=devices())
    args = X[:4], 2, X[4]
    np.testing.assert_allclose(irrun.run(function, args).outputs[0], function(*args), 1e-6)
    assert irrun.compare(function, args, reference="eager").ok


def test_sharded_arguments_stay_sharded_in_a_cut():
    from irrun._judge.exposure import exposed

    mesh = jax.sharding.Mesh(np.reshape(devices(), (2, 2)), BOTH)
    x = jax.device_put(X, jax.NamedSharding(mesh, P("i", "j")))
    function = jax.jit(lambda x: (x @ x.T, x.cumsum(0)), out_shardings=(jax.NamedSharding(mesh, P("j")), None))
    assert exposed(irrun.load(function, (x,))).program.to_text().count("sdy.sharding = ") >= 2
    comparison = irrun.compare(function, (x,))
    assert comparison.ok and "4 host devices" in comparison.outcome.covered and "not observed" not in comparison.summary


def test_the_stepper_shows_each_devices_value_and_takes_others():
    stepper = irrun.step(mapped(lambda x: lax.psum(x * 2, BOTH), P(BOTH), P()), (X,))
    stepper.run_until("stablehlo.all_reduce")
    np.testing.assert_array_equal(stepper.inputs[0], X.reshape(4, 2, 4) * 2)
    np.testing.assert_allclose(stepper.outputs[0], X.reshape(4, 2, 4).sum(0) * 2, 1e-6)
    stepper.set(stepper.node.inputs[0].name, [0, 1, 2, 3])
    stepper.resume()
    np.testing.assert_array_equal(stepper.outputs[0], np.full((2, 4), 6))


def test_a_nan_is_followed_through_a_collective():
    x = np.abs(X)
    x[7, 3] = -1
    finding = irrun.find_nan(mapped(lambda x: lax.psum(jnp.log(x), BOTH), outs=P()), (x,))
    assert finding.node.op == "stablehlo.log" and finding.reaches_output and len(finding.table) == 1


def test_a_result_that_is_wrongly_declared_replicated_has_no_right_value():
    function = mapped(lambda x: x * 2, outs=P("i"), check_vma=False)
    with pytest.raises(irrun.IrrunError, match="same on devices 0 and 1, but it differs"):
        irrun.run(function, (X,))
    assert irrun.check(function, (X,)).stage == "unknown"


def test_a_collective_that_some_devices_never_reach_is_refused():
    function = mapped(lambda x: lax.cond(lax.axis_index("i") == 0, lambda y: y + lax.psum(y, "i"), jnp.sin, x))
    with pytest.raises(irrun.IrrunError, match="waits for device 2"):
        irrun.run(function, (X,))


def planted(old, new):
    """XLA, on a program in which one op is taken for another."""
    from irrun._compilers.xla import XLA

    def steps(program):
        return [irrun.Step("prepare", f"model = model.replace({old!r}, {new!r})"), *XLA.steps(program)]

    return irrun.Compiler("planted", steps, formats=("stablehlo",), packages=XLA.packages, imports=XLA.imports)


def layers(x):
    def body(y):
        y = jnp.tanh(lax.psum(jnp.sin(y), "j") * y + lax.axis_index("i"))
        return jnp.cos(lax.pmax(y, "i")) + y

    return mapped(body)(x * 2) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "ops"),
    [
        ("stablehlo.tanh", "stablehlo.logistic", ["stablehlo.tanh"]),
        ("stablehlo.maximum", "stablehlo.minimum", ["sdy.manual_computation", "stablehlo.all_reduce"]),
    ],
)
def test_a_fault_inside_is_cut_out_as_a_valid_program(old, new, ops):
    (culprit,) = irrun.find_culprits(layers, (X,), backend=planted(old, new), progress=False)
    assert culprit.ops == ops and culprit.confirmed
    assert irrun.check(culprit.program, backend="xla").ok
    comparison = irrun.compare(layers, (X,), backend=planted(old, new))
    assert comparison.first_mismatch.op == ops[-1]
