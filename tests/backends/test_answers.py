"""Right, wrong and not known: what was not compared is no pass, and a backend's side effects are results too."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import irrun
import subtle
from irrun._cli.main import main
from irrun._verbs.compare.comparison import standing_of
from planted import Lambda, without_clones

X = torch.randn(6, 8, generator=torch.Generator().manual_seed(0))

NO_KERNEL = """\
func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
  %0 = stablehlo.custom_call @mine(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = stablehlo.negate %x : tensor<4xf32>
  return %0, %1 : tensor<4xf32>, tensor<4xf32>
}"""

CHECKED = """\
func.func @main() {
  %a = stablehlo.constant dense<[-1.0, 2.0]> : tensor<2xf32>
  %r = OP
  check.expect_almost_eq_const %r, dense<[FIRST, 2.0]> : tensor<2xf32>
  func.return
}"""


def checked(first, op="stablehlo.abs %a : tensor<2xf32>"):
    return CHECKED.replace("FIRST", first).replace("OP", op)


def nan_for_the_first(program, inputs):
    return lambda x: [x * np.nan, -x]


def check(function, backend, x=X, **options):
    model = function if isinstance(function, nn.Module) else Lambda(function)
    return irrun.check(model, (x,), backend=irrun.backend(backend, **options))


def mapping(change):
    """A backend that changes the right outputs."""
    return lambda program, _: lambda *inputs: [change(each) for each in program(*inputs)]


def test_a_result_that_the_engine_cannot_compute_is_unknown_in_every_verb(tmp_path):
    outcome = irrun.check(NO_KERNEL, backend=nan_for_the_first)
    assert (outcome.stage, outcome.ok, bool(outcome)) == ("unknown", False, False)
    assert "1 of 2 outputs against irrun's engine" in outcome.covered
    with pytest.raises(AssertionError, match=r"stage unknown: .*cannot run %0"):
        outcome.assert_ok()

    comparison = irrun.compare(NO_KERNEL, backend=nan_for_the_first)
    assert not comparison and comparison.first_mismatch is None and "not known" in comparison.summary
    assert "not known" in irrun.debug(NO_KERNEL, backend=nan_for_the_first, wait=True).finding
    assert irrun.find_pass(NO_KERNEL, backend=nan_for_the_first).outcome.stage == "unknown"

    (tmp_path / "case.mlir").write_text(NO_KERNEL)
    suite = irrun.triage(tmp_path, backend=nan_for_the_first, journal=tmp_path / "journal", progress=False)
    assert not suite and list(suite.table["stage"]) == ["unknown"] and suite.groups.empty
    with pytest.raises(AssertionError, match="0 passed, 0 failed, 1 unknown"):
        suite.assert_ok()


def test_a_wrong_result_beside_an_unknown_one_is_a_mismatch():
    assert irrun.check(NO_KERNEL, backend=lambda *_: lambda x: [x, x]).stage == "mismatch"


def test_two_backends_judge_each_other_where_the_engine_cannot():
    def doubling(factor):
        return lambda *_: lambda x: [x * factor, -x]

    assert irrun.compare(NO_KERNEL, backend=doubling(2), reference=doubling(2)).ok
    assert standing_of(irrun.compare(NO_KERNEL, backend=doubling(2), reference=doubling(3))).failed


@pytest.mark.parametrize("verb", ["check", "compare", "triage", "pass", "culprits"])
def test_the_command_line_exits_2_for_what_it_could_not_judge(verb, tmp_path, capsys):
    (tmp_path / "case.mlir").write_text(NO_KERNEL)
    irrun.register_backend("nans", nan_for_the_first)
    try:
        assert main([verb, str(tmp_path / "case.mlir"), "-b", "nans", "--json"]) == 2
    finally:
        irrun.register_backend("nans", None)
    assert json.loads(capsys.readouterr().out)["ok"] is False


def test_a_log_whose_last_dump_cannot_run_is_not_judged(tmp_path):
    plain = NO_KERNEL.replace("stablehlo.custom_call @mine(%x) : (tensor<4xf32>) ->", "stablehlo.abs %x :")
    dumps = [("One (one)", plain), ("Two (two)", plain), ("Three (three)", NO_KERNEL)]
    log = tmp_path / "passes.log"
    log.write_text("\n\n".join(f"// -----// IR Dump After {name} //----- //\n{text}" for name, text in dumps))
    found = irrun.find_pass(log)
    assert not found and found.outcome.stage == "unknown" and main(["pass", str(log)]) == 2


def test_asking_only_for_a_compile_stays_ok():
    outcome = irrun.check(NO_KERNEL, backend=irrun.backend("command", argv=["true", "{program}"]))
    assert outcome and any("only a compile" in each for each in outcome.covered)
    search = irrun.find_culprits(NO_KERNEL, backend=nan_for_the_first, runtime_errors=False, progress=False)
    assert not search and search.history[0].stage == "ok"


def test_truth_values_and_what_is_covered():
    outcome = check(torch.tanh, subtle.healthy)
    assert outcome and outcome.assert_ok() is None
    assert outcome.covered[0] == "the exported graph on healthy"
    assert outcome.covered[1] == "2 forward calls of one compiled artifact, on f32[6, 8]"
    wrong = mapping(torch.neg)
    assert not check(torch.tanh, wrong) and not irrun.compare(Lambda(torch.tanh), (X,), backend=wrong)
    search = irrun.find_culprits(Lambda(torch.tanh), (X,), backend=subtle.at("tanh", subtle.scaled), progress=False)
    assert search and [culprit.ops for culprit in search] == [["aten.tanh.default"]] and search


def test_a_programs_own_checks_are_put_to_the_backend():
    def giving(*values):
        return lambda *_: lambda: [np.float32(values)]

    outcome = irrun.check(checked("9.0"), backend=giving(1, 2))
    assert outcome.stage == "mismatch" and "9.0 is expected" in outcome.message and "engine too" in outcome.message
    comparison = irrun.compare(checked("9.0"), backend=giving(1, 2))
    assert standing_of(comparison).failed and comparison.first_mismatch is None
    assert irrun.check(checked("1.0"), backend=giving(1, 2)).ok

    opaque = checked("1.0", "stablehlo.custom_call @mine(%a) : (tensor<2xf32>) -> tensor<2xf32>")
    assert irrun.check(opaque, backend=giving(1, 2)).ok
    assert irrun.check(opaque, backend=giving(1, 3)).stage == "mismatch"


def in_place_relu(program, _):
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
        node.target = torch.ops.aten.relu_.default
    program.recompile()
    return program


def on_a_copy(program, _):
    import copy

    return copy.deepcopy(program)


def off_by_one(program, _):
    return lambda *inputs: [each if torch.is_tensor(each) else each + 1 for each in program(*inputs)]


def in_float32(program, _):
    return lambda x: [each.double() for each in program(x.float())]


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(2, 6, 8))

    def forward(self, x):
        self.cache[1] = x.cos()
        return x.sin()


WRONG = {
    "overwritten input": (lambda x: x.relu().sin(), in_place_relu, "overwritten"),
    "input for a clone": (lambda x: (x.sin(), x.clone()), without_clones, "alias"),
    "one tensor for two": (lambda x: (y := x.sin(), y.clone()), without_clones, "alias"),
    "cache": (Cache(), on_a_copy, "values"),
    "statistics": (nn.BatchNorm1d(8).train(), on_a_copy, "values"),
    "constant number": (lambda x: (x.sin(), 3), off_by_one, "values"),
    "computed number": (lambda x: (x.sin(), x.sum().item()), off_by_one, "values"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_side_effect_or_a_plain_number_is_a_result(name):
    function, backend, kind = WRONG[name]
    assert check(function, subtle.healthy).ok
    assert check(function, backend).fingerprint == f"mismatch | {kind}"


def test_an_overwritten_input_of_ir_is_a_mismatch():
    text = '<ir_version: 10, opset_import: ["" : 20]> g (float[4] x) => (float[4] y) { y = Neg(x) }'
    outcome = irrun.check(text, backend=lambda *_: lambda x: [np.negative(x, out=x)])
    assert outcome.fingerprint == "mismatch | overwritten" and outcome.message.startswith("input x: ")


def test_side_effects_count_on_each_of_several_inputs():
    model, inputs = Lambda(lambda x: x.relu().sin()), [(X.abs(),), (X,)]
    assert [run.ok for run in irrun.compare(model, inputs=inputs, backend=in_place_relu).runs] == [True, False]


def test_a_view_may_share_memory():
    assert check(lambda x: (x.t(), x[1], F.dropout(x, training=False), x.float(), x.add_(1)), subtle.healthy).ok


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x - 20).exp(),
        lambda x: (x + 300) ** -3,
        lambda x: (x.tanh() - 20).exp(),
        lambda x: x.sigmoid() * 1e-9,
    ],
)
def test_zeros_are_wrong_for_small_values_of_an_op_that_does_not_saturate(function):
    assert check(function, subtle.healthy).ok
    assert check(function, mapping(torch.zeros_like)).stage == "mismatch"
    last = irrun.load(Lambda(function), (X,)).nodes[-1].name
    comparison = irrun.compare(Lambda(function), (X,), backend=subtle.at(last, subtle.scaled, by=0.0))
    assert comparison.first_mismatch.name == last


def test_an_op_that_saturates_is_good_to_an_absolute_error():
    assert check(lambda x: (x - 22).sigmoid() * 0.5, mapping(torch.zeros_like)).ok


@pytest.mark.parametrize("function", [torch.sin, lambda x: x * x, lambda x: (x @ x.T).softmax(-1), torch.lgamma])
def test_float64_computed_in_float32_is_wrong(function):
    x = X.double() / 3
    assert check(function, subtle.healthy, x).ok
    assert check(function, in_float32, x).stage == "mismatch"


def dropped(x):
    return F.dropout(x, 0.25).tanh()


def test_what_follows_a_dropout_is_judged_by_the_backends_own_mask():
    assert check(dropped, subtle.healthy).ok
    assert check(nn.Sequential(nn.Dropout(), nn.BatchNorm1d(8)).train(), subtle.healthy).ok
    assert check(dropped, mapping(lambda y: y * torch.nan)).fingerprint == "mismatch | nan"
    assert check(dropped, lambda *_: lambda x: [x * torch.nan]).fingerprint == "mismatch | nan"
    assert check(dropped, subtle.at("tanh", subtle.scaled)).stage == "mismatch"
    assert check(dropped, subtle.at("dropout", subtle.scaled, by=0.75)).stage == "mismatch"
    assert check(dropped, subtle.at("dropout", subtle.scaled, by=0.0)).stage == "mismatch"
    assert check(dropped, lambda *_: lambda x: [x.tanh()]).stage == "unknown"  # It does not show its mask.
    assert check(lambda x: F.dropout(x.abs(), 0.01).log(), subtle.healthy).ok  # A NaN or an infinity may be right.


def test_random_numbers_must_be_spread_as_the_references_are():
    assert check(lambda x: torch.randn_like(x) + x, subtle.healthy).ok
    assert check(lambda x: torch.rand_like(x) + x, subtle.at("rand_like", subtle.scaled, by=0.0)).stage == "mismatch"
    assert check(lambda x: torch.multinomial(x.abs(), 2), subtle.healthy).stage == "unknown"


def test_a_dropped_write_is_no_fusion_though_the_exposed_run_has_the_right_value():
    comparison = irrun.compare(Cache(), (X,), backend=on_a_copy)
    assert comparison.first_mismatch.op == "aten.copy_.default" and "fusion" not in comparison.summary
    assert "hides" not in comparison.summary and comparison.outcome.message.startswith("buffer b_cache, as written")


def test_the_written_part_of_an_empty_tensor_is_compared():
    def half_written(x):
        result = torch.empty_like(x)
        result[:3] = x[:3].sin()
        return result

    assert check(half_written, subtle.healthy).ok
    assert check(half_written, subtle.at("sin", subtle.scaled)).stage == "mismatch"


def test_nearer_to_float64_is_said_and_is_no_excuse_under_a_tolerance_of_ones_own():
    def cancelling(x):
        return (x + 1e5) - 1e5

    def in_float64(program, _):
        return lambda x: [each.float() for each in program(x.double())]

    outcome = check(cancelling, in_float64)
    assert outcome.ok and "nearer to a run in float64" in outcome.message
    assert check(cancelling, in_float64, rtol=1e-5, atol=1e-5).stage == "mismatch"
    assert "float64" not in check(cancelling, subtle.healthy).message


@pytest.mark.slow
def test_inductor_keeps_strides_state_numbers_and_its_own_random_numbers():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(8)

        def forward(self, x):
            return self.norm(x).t().sin(), x.clone(), dropped(x), 7

    outcome = check(Stateful().train(), "inductor")
    assert outcome.ok and "shared memory and strides" in outcome.covered
    assert any("running_mean" in each for each in outcome.covered)


def test_strides_count_only_where_the_backend_promises_them():
    from dataclasses import replace

    from irrun._compilers.registry import resolve
    from irrun._compilers.session import Session

    program = irrun.load(Lambda(lambda x: x.t().sin()), (X,))
    lax = resolve(mapping(torch.Tensor.contiguous), program)
    strict = replace(lax, _compiler=replace(lax._compiler, keeps_strides=lambda: True))
    with Session(lax, program) as first, Session(strict, program) as second:
        assert first.check(program).ok
        assert second.check(program).message.endswith("expected strides [1, 8], actual [6, 1]")


def test_onnx_runtime_gives_computed_numbers_and_shows_no_write_to_a_buffer():
    model, args = Lambda(lambda x: (x.sin(), x.sum().item(), 3)).eval(), (torch.rand(3),)
    outcome = irrun.check(irrun.load(model, args), backend="onnxruntime")
    assert outcome.ok and "2 outputs against eager PyTorch" in outcome.covered
    with pytest.raises(torch.onnx.OnnxExporterError):  # On the module itself, it trips over the fixed number.
        torch.onnx.export(model, args, verbose=False)
    assert irrun.check(model, args, backend="onnxruntime").stage == "convert"
    outcome = check(lambda x: (x.sin(), x.sum().item()), "onnxruntime")
    assert outcome.ok and "2 outputs against eager PyTorch" in outcome.covered
    outcome = check(Cache(), "onnxruntime")
    assert outcome.stage == "unknown" and "cache" in outcome.message


def fixed(culprit, folder):
    """The exit status of its script once the backend is sound."""
    script = culprit.save(folder) / "repro.py"
    sound = "backend = lambda program, _: program"
    script.write_text(script.read_text().replace("backend = make_backend()", sound))
    return subprocess.run([sys.executable, script], capture_output=True).returncode


def nan_from_dropout(program, _):
    has_dropout = any("dropout" in str(node.target) for node in program.graph.nodes)
    return lambda *inputs: [each * float("nan") if has_dropout else each for each in program(*inputs)]


@pytest.mark.full
@pytest.mark.parametrize(
    ("function", "backend", "ops"),
    [
        (*WRONG["overwritten input"][:2], ["relu"]),
        (*WRONG["input for a clone"][:2], ["clone"]),
        (*WRONG["cache"][:2], ["copy_"]),
        (*WRONG["constant number"][:2], []),
        (*WRONG["computed number"][:2], ["item"]),
        (dropped, nan_from_dropout, ["dropout"]),
    ],
)
def test_each_kind_is_reduced_to_a_script_that_passes_once_it_is_fixed(function, backend, ops, tmp_path):
    model = function if isinstance(function, nn.Module) else Lambda(function)
    options = {"backend": backend, "progress": False, "checkpoint": tmp_path / "search.jsonl"}
    culprit = next(irrun.find_culprits(model, (X,), **options))
    assert [op.split(".")[1] for op in culprit.ops] == ops and culprit.confirmed
    assert fixed(culprit, tmp_path / "bug") == 0
    resumed = irrun.find_culprits(model, (X,), **options)
    assert next(resumed).outcome.message == culprit.outcome.message and all(each.resumed for each in resumed.history)


def overwriting(program, _):
    def run(x):
        import onnx.reference

        results = [
            each.copy()
            for each in onnx.reference.ReferenceEvaluator(program).run(None, {program.graph.input[0].name: x})
        ]
        x *= 1 + any(node.op_type == "Neg" for node in program.graph.node)
        return results

    return run


def test_an_overwritten_input_of_ir_is_reduced_and_confirmed():
    text = '<ir_version: 10, opset_import: ["" : 20]> g (float[4] x) => (float[4] y) { n = Neg(x)\n y = Sin(n) }'
    culprit = next(irrun.find_culprits(text, backend=overwriting, progress=False))
    assert culprit.ops == ["onnx.Neg"] and culprit.confirmed


@pytest.mark.slow
@pytest.mark.parametrize("verb", [["run"], ["check", "-b", "iree"], ["compare", "-b", "iree"]])
def test_a_failing_check_of_irees_fails_on_the_engine_and_on_iree(verb, cases, capsys):
    assert main([*verb, str(cases / "faults" / "failing-check.mlir")]) == 1
    assert "is 1.0 where 9.0 is expected" in capsys.readouterr().out
