import numpy as np
import pytest

import irrun
from irrun._compilers.registry import resolve
from irrun._compilers.session import Session

pytest.importorskip("jaxlib")

PAIR = "tuple<tensor<f32>, tuple<tensor<i64>>>"
BOUNDED = "tensor<2x?xf32, #stablehlo.bounds<?, 5>>"


def hlo(*lines, before=""):
    return f"HloModule m\n{before}\nENTRY e {{\n" + "\n".join(lines) + "\n}"


def doubling(type, head="@main"):
    return f"func.func {head}(%x: {type}) -> {type} {{\n%y = stablehlo.add %x, %x : {type}\nreturn %y : {type}\n}}"


FUSED = hlo(
    "x = f32[2,3]{1,0} parameter(0)",
    "ROOT y = f32[3,2]{0,1} fusion(x), kind=kLoop, calls=body",
    before="body {\np = f32[2,3]{1,0} parameter(0)\nn = f32[2,3]{1,0} negate(p)\nROOT b = f32[3,2]{0,1} bitcast(n)\n}",
)
HEALTHY = {
    "64 bits": (doubling("tensor<2xi64>"), (np.array([2**40, -3]),)),
    "narrow floats": (doubling("tensor<3xbf16>"), None),
    "private and quoted": (doubling("tensor<f64>", 'private @"a-b"'), None),
    "dynamic": (doubling("tensor<?x2xf32>"), (np.ones((5, 2), np.float32),)),
    "bounded": (doubling(BOUNDED), (np.arange(6, dtype=np.float32).reshape(2, 3),)),
    "tuples": (f"func.func @main(%x: {PAIR}, %unused: tensor<i1>) -> {PAIR} {{ return %x : {PAIR} }}", None),
    "a token": (
        """func.func @main(%t: !stablehlo.token, %x: tensor<f32>) -> (!stablehlo.token, tensor<f32>) {
          %u = stablehlo.after_all %t : !stablehlo.token
          return %u, %x : !stablehlo.token, tensor<f32>
        }""",
        None,
    ),
    "sizes as arguments": (
        """func.func @main(%n: tensor<i32>, %x: tensor<?xf32>) -> tensor<?xf32> {
          %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
          %i = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
          %y = stablehlo.add %x, %i : tensor<?xf32>
          return %y : tensor<?xf32>
        }""",
        (np.int32(3), np.ones(3, np.float32)),
    ),
    "HLO tuples": (hlo("x = (f32[2], (s64[3])) parameter(0)", "ROOT y = ((f32[2], (s64[3]))) tuple(x)"), None),
    "HLO bounds": (hlo("x = f32[<=4] parameter(0)", "ROOT y = f32[<=4] negate(x)"), (np.ones(3, np.float32),)),
    "a fused bitcast": (FUSED, None),
    "a bitcast of three axes": (
        hlo("x = f32[2,3,4]{1,0,2} parameter(0)", "ROOT y = f32[3,2,4]{0,1,2} bitcast(x)"),
        None,
    ),
}
BOOLEAN_ADD = """func.func @test() {
  %x = stablehlo.constant dense<[true, false]> : tensor<2xi1>
  %y = stablehlo.add %x, %x : tensor<2xi1>
  check.expect_eq_const %y, dense<[true, false]> : tensor<2xi1>
  func.return
}"""


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_program_is_ok(name):
    outcome = irrun.check(*HEALTHY[name])
    assert outcome.message.startswith("xla agrees with irrun's engine."), outcome.message
    assert "could not be compared" not in outcome.message


def test_hlo_says_that_it_was_translated_and_shows_into_what():
    program = irrun.load(FUSED)
    with Session(resolve("xla", program), program) as session:
        assert "translation took part" in session.check(program).message
        assert b"stablehlo.negate" in session.lowered(program)


def test_a_bitcast_that_stablehlo_cannot_say_is_not_blamed_on_xla():
    with pytest.raises(irrun.IrrunError, match="cannot hand y"):
        irrun.check(hlo("x = f32[2] parameter(0)", "ROOT y = s8[8] bitcast(x)"))


def test_other_lines_run_in_the_worker_and_give_a_value_or_a_failure():
    program = irrun.load(doubling("tensor<2xf32>"))
    with Session(resolve("xla", program), program) as session:
        value, outcome = session.evaluate(program, [("compile", "result = [len(inputs), 'add' in model]")])
        assert (value, outcome.stage) == ([1, True], "ok")
        value, outcome = session.evaluate(program, [("run", "1 / 0")])
        assert (value, outcome.stage) == (None, "run")
        assert session.lowered(program) is None


@pytest.mark.full
def test_a_flag_reaches_its_own_compiles_only():
    program = irrun.load(doubling("tensor<2xf32>"))

    def fast_math(**options):
        with Session(resolve(irrun.backend("xla", **options), program), program) as session:
            setting = "options.executable_build_options.debug_options.xla_cpu_enable_fast_math"
            return session.evaluate(program, session.steps(program), setting)[0]

    assert [fast_math(xla_flags=["--xla_cpu_enable_fast_math=true"]), fast_math()] == [True, False]
    with pytest.raises(irrun.IrrunError, match="xla_no_such_flag"):
        irrun.check(program, backend=irrun.backend("xla", xla_flags=["--xla_no_such_flag"]))


def test_flags_must_be_a_list():
    with pytest.raises(irrun.IrrunError, match="xla_flags is a list of strings"):
        irrun.check(doubling("tensor<f32>"), backend=irrun.backend("xla", xla_flags="--xla_dump_to=x"))


@pytest.mark.full
def test_lapack_calls_and_optimized_modules_from_jax_run():
    import jax

    matrix = np.eye(3, dtype=np.float32) + 1
    assert irrun.check(jax.jit(jax.numpy.linalg.cholesky).lower(matrix).as_text(), (matrix,)).ok
    optimized = jax.jit(lambda x: jax.nn.softmax(x @ x.T).T.reshape(-1)).lower(matrix).compile().as_text()
    assert irrun.check(optimized, (matrix,)).message.startswith("xla agrees")


def with_passes(text, *passes):
    return irrun.check(text, backend=irrun.backend("stablehlo-opt", passes=passes))


@pytest.mark.slow
def test_a_pass_that_folds_wrongly_is_a_mismatch():
    assert with_passes(BOOLEAN_ADD, "stablehlo-refine-shapes").stage == "mismatch"
    assert with_passes(BOOLEAN_ADD, "cse").ok


@pytest.mark.slow
def test_passes_may_be_nested_or_spelled_as_flags():
    passes = "--stablehlo-canonicalize-dynamism", "func.func(cse)", "--canonicalize=max-iterations=2"
    assert with_passes(doubling("tensor<2xf32>"), *passes).message.startswith("stablehlo-opt agrees")


@pytest.mark.slow
def test_a_pass_that_fails_leads_with_its_error():
    outcome = with_passes(doubling("tensor<2xf32>"), "stablehlo-refine-arguments{types=tensor<3xf32>}")
    assert outcome.stage == "compile"
    assert "error:" in outcome.message.partition("\n")[0]


@pytest.mark.parametrize(("passes", "text"), [(["no-such-pass"], "no-such-pass"), ([], "needs passes")])
@pytest.mark.slow
def test_unknown_or_missing_passes_are_refused(passes, text):
    with pytest.raises(irrun.IrrunError, match=text):
        with_passes(BOOLEAN_ADD, *passes)
