"""`rank_precision(quantized=)` on what the real quantizers make, against NumPy and the real runtimes."""

import itertools
import math

import numpy as np
import onnx
import onnx.parser
import onnx.reference
import pytest
import torch
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import irrun
import quantizers
import spoiling
from quantizers import Tokens
from spoiling import PT2E, SMALL, small


def ranked(case, quantized):
    return irrun.rank_precision(case.source, case.args, quantized=quantized)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def parsed(signature, body, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


X, U, V = normal(64, 32), normal(32, 32, seed=1), normal(32, 32, seed=2)


def chain(u=U, v=V):
    body = "[first] h = MatMul(x, u) [second] y = MatMul(h, v)"
    return parsed("(float[n, 32] x) => (float[n, 32] y)", body, u=u, v=v)


def converted(model, scheme, x=X, **options):
    return quantizers.converted(model, scheme, [{"x": x}], **options)


def rows(model, quantized, x=X):
    return irrun.rank_precision(model, (x,), quantized=quantized).table.set_index("name")


def snr(actual, exact):
    return spoiling.snr([actual], [exact])


class Scales:
    """A quantized file's numbers, read by the names that ONNX Runtime gives them."""

    def __init__(self, model):
        self.arrays = spoiling.constants(model)

    def steps(self, name, values):
        return np.rint(values / self.arrays[f"{name}_scale"]) + self.arrays[f"{name}_zero_point"]

    def rounded(self, name, values):
        limits = np.iinfo(self.arrays[f"{name}_zero_point"].dtype)
        return self._real(name, self.steps(name, values).clip(limits.min, limits.max))

    def weight(self, name):
        return self._real(name, self.arrays[f"{name}_quantized"].astype(np.float32))

    def _real(self, name, steps):
        return (steps - self.arrays[f"{name}_zero_point"]) * self.arrays[f"{name}_scale"]


def dynamically_rounded(values):
    scale = (values.max() - values.min()) / 255
    return np.rint(values / scale) * scale


def test_own_snr_of_qdq_layers_is_that_of_numpy():
    quantized = converted(chain(), "qdq")
    scales, table, h = Scales(quantized), rows(chain(), quantized), X @ U
    first = scales.rounded("h", scales.rounded("x", X) @ scales.weight("u"))
    assert table.snr["first"] == pytest.approx(snr(first, h), abs=0.02)
    assert table.snr["second"] == pytest.approx(snr(scales.rounded("y", h @ scales.weight("v")), h @ V), abs=0.02)
    whole = scales.rounded("y", first @ scales.weight("v"))
    assert table.accumulated["second"] == pytest.approx(snr(whole, h @ V), abs=0.02)


def test_a_layer_that_reads_integers_is_not_blamed_for_their_rounding():
    quantized = converted(chain(), "qoperator")
    scales = Scales(quantized)
    h = scales.rounded("h", X @ U)
    expected = snr(scales.rounded("y", h @ scales.weight("v")), h @ V)
    assert rows(chain(), quantized).snr["second"] == pytest.approx(expected, abs=0.1)


def test_own_snr_of_a_dynamic_layer_is_that_of_numpy():
    quantized, h = converted(chain(), "dynamic"), X @ U
    expected = snr(dynamically_rounded(h) @ Scales(quantized).weight("v"), h @ V)
    assert rows(chain(), quantized).snr["second"] == pytest.approx(expected, abs=0.02)


def test_own_snr_of_a_4_bit_layer_is_that_of_the_layer_alone_on_onnx_runtime():
    alone = parsed("(float[n, 32] x) => (float[n, 32] y)", "[second] y = MatMul(x, v)", v=V)
    (actual,) = spoiling.on_onnxruntime(converted(alone, "4-bit"), {"x": X @ U})
    table = rows(chain(), converted(chain(), "4-bit"))
    assert table.snr["second"] == pytest.approx(snr(actual, X @ U @ V), abs=0.02)
    assert set(table.cause) == {"weights"}


def test_own_snr_of_a_float16_layer_is_that_of_numpy():
    def half(values):
        return values.astype(np.float16).astype(np.float32)

    expected = snr(half(half(X @ U) @ half(V)), X @ U @ V)
    assert rows(chain(), converted(chain(), "float16")).snr["second"] == pytest.approx(expected, abs=0.05)


def test_an_op_that_only_moves_float16_values_adds_no_error():
    model = parsed("(float[n, 32] x) => (float[32, n] y)", "[first] h = MatMul(x, u) [turn] y = Transpose(h)", u=U)
    snrs = rows(model, converted(model, "float16")).snr
    assert snrs["turn"] == math.inf > snrs["first"]


def test_effect_is_what_the_layer_does_to_the_outputs_when_it_alone_is_quantized():
    u = U.copy()
    u[0, 0] = 30
    model, exact = chain(u), X @ u @ V
    table = rows(model, converted(model, "dynamic"))
    for name in ("first", "second"):
        (actual,) = spoiling.on_onnxruntime(converted(model, "dynamic", nodes_to_quantize=[name]), {"x": X})
        assert table.effect[name] == pytest.approx(snr(actual, exact), abs=1)


@pytest.mark.parametrize("scheme", ["qdq", "qoperator"])
def test_the_share_that_is_clipped_and_the_histogram_are_those_of_numpy(scheme):
    quantized = quantizers.with_constant(converted(chain(), scheme), "h_scale", lambda scale: scale / 3)
    scales, ranking = Scales(quantized), irrun.rank_precision(chain(), (X,), quantized=quantized)
    steps, limits = scales.steps("h", X @ U), np.iinfo(scales.arrays["h_zero_point"].dtype)
    share = ((steps < limits.min) | (steps > limits.max)).mean()
    first, second = ranking.table.iloc
    assert (first["name"], first.cause, second.clipped) == ("first", "activations", 0)
    assert first.clipped == pytest.approx(share, abs=1e-3) and share > 0.1
    assert f"{share:.1%} of its values are clipped" in ranking.summary
    found = ranking.histogram("first")
    assert [found.low, found.high] == pytest.approx(scales.rounded("h", np.array([-1e9, 1e9])))
    assert found.counts == pytest.approx(np.histogram(X @ U, 64)[0] / X.size, abs=1e-3)


@pytest.mark.parametrize("scheme", ["dynamic", "qdq", "qoperator"])
def test_an_outlier_is_put_down_to_the_weights_or_the_activations_that_have_it(scheme):
    x, u = X.copy(), U.copy()
    x[:, 0], u[0, 0] = 0, 200  # It widens the range, and adds nothing to the result.
    worst = rows(chain(u), converted(chain(u), scheme, x), x).iloc[0]
    assert (worst.name, worst.cause) == ("first", "weights")
    x, u = X.copy(), U.copy()
    x[0, 0], u[0] = 200, 0
    worst = rows(chain(u), converted(chain(u), scheme, x), x).iloc[0]
    assert (worst.name, worst.cause) == ("first", "activations")


@pytest.mark.parametrize("scheme", ["qdq", "qoperator"])
def test_a_range_that_is_far_too_wide_is_noted(scheme):
    quantized = converted(chain(), scheme)
    assert not any(rows(chain(), quantized).note)
    notes = rows(chain(), quantizers.with_constant(quantized, "h_scale", lambda scale: scale * 8)).note
    assert float(notes["first"].split("the range of its result is ")[1].split()[0]) == pytest.approx(8, rel=0.02)
    assert not notes["second"]


def test_several_inputs_are_pooled_and_keep_holds_for_each():
    quantized, wide = converted(chain(), "qdq"), normal(16, 32, seed=3) * 3
    ranking = irrun.rank_precision(chain(), inputs=[(X,), {"x": wide}], quantized=quantized)
    pooled, table = rows(chain(), quantized, np.concatenate([X, wide])), ranking.table.set_index("name")
    assert table.snr.to_dict() == pytest.approx(pooled.snr.to_dict(), abs=0.01)
    assert table.clipped.to_dict() == pytest.approx(pooled.clipped.to_dict()) and table.clipped.min() > 0
    (actual,) = spoiling.on_onnxruntime(quantized, {"x": wide})
    assert ranking.output_snrs == pytest.approx([snr(actual, wide @ U @ V)], abs=0.1)
    assert irrun.rank_precision(chain(), (X,), quantized=quantized).keep(25) == []
    assert ranking.keep(25) == ["first", "second"]


@pytest.mark.parametrize(("kind", "scheme"), SMALL)
def test_every_op_has_a_row_and_the_outputs_are_as_on_the_real_runtime(kind, scheme):
    case, quantized = small(kind, scheme)
    ranking = ranked(case, quantized)
    assert ranking.ok, ranking.summary
    table = ranking.table.set_index("name")
    assert table.index.is_unique and set(table.index) <= {node.name for node in ranking.program.nodes}
    assert np.isfinite(table.snr[case.layers]).all() and table.effect[case.layers].notna().all()
    if scheme != "float16":  # On a CPU, ONNX Runtime computes most of that in float32.
        assert min(ranking.output_snrs) == pytest.approx(case.snr(quantized), abs=1)


@pytest.mark.parametrize(("kind", "scheme"), SMALL)
def test_whichever_layer_is_spoiled_ranks_first_with_its_cause(kind, scheme):
    case, quantized = small(kind, scheme)
    layers = case.layers[::2] if scheme in PT2E else case.layers
    for layer, fault, factor in zip(layers * 2, sorted(case.faults * len(layers)), itertools.cycle((8, 1 / 8))):
        ranking = ranked(case, case.spoiled(quantized, layer, fault, factor))
        assert (ranking.worst.name, ranking.table.cause[0]) == (layer, fault), ranking.table.iloc[:4, :7]


@pytest.mark.parametrize(("kind", "scheme"), SMALL)
def test_quantizing_again_with_keep_reaches_the_target(kind, scheme):
    case, quantized = small(kind, scheme)
    ranking = ranked(case, quantized)
    assert ranking.keep(snr=min(ranking.output_snrs) - 1) == []
    for gain in (3,) if scheme in PT2E else (2, 6):
        target = min(ranking.output_snrs) + gain
        kept, again = spoiling.keep(case, ranking, target)
        assert kept and case.snr(again()) >= target, kept


def test_no_shorter_list_reaches_the_target_on_onnx_runtime():
    case, quantized = small(Tokens, "dynamic")
    target = case.snr(quantized) + 6
    kept = ranked(case, quantized).keep(snr=target)
    assert 1 < len(kept) < len(case.layers)
    for fewer in itertools.combinations(case.layers, len(kept) - 1):
        assert case.snr(case.quantized(fewer)) < target + 0.5  # The margin that `keep` leaves.


@pytest.mark.parametrize("scheme", ["dynamic", "qdq", "qoperator"])
def test_layers_are_matched_without_names(scheme):
    case, quantized = small(Tokens, scheme)
    spoiled = case.spoiled(quantized, case.layers[1], "weights", 8)
    for index, node in enumerate(spoiled.graph.node):
        node.name = f"n{index}"
    assert ranked(case, spoiled).worst.name == case.layers[1]


def test_keep_says_how_to_name_nodes_that_have_no_name():
    model = chain()
    for node in model.graph.node:
        node.name = ""
    ranking = irrun.rank_precision(model, (X,), quantized=converted(model, "qdq"))
    with pytest.warns(UserWarning, match="have no name in the file"):
        assert ranking.keep(snr=80) == ["h", "y"]


def overflowing():
    body = """[project] h = MatMul(x, u) [square] s = Mul(h, h) [mean] m = ReduceMean(s)
              [root] r = Sqrt(m) [divide] y = Div(h, r)"""
    return parsed("(float[n, 32] x) => (float[n, 32] y)", body, u=U * 100)


@pytest.mark.parametrize("is_converted", [False, True])
def test_keep_for_float16_lists_what_overflows(is_converted):
    model = overflowing()
    ranking = irrun.rank_precision(model, (X,), quantized=converted(model, "float16") if is_converted else None)
    assert not ranking.ok and ranking.worst.name == "square"
    with pytest.warns(UserWarning, match="removes the casts between blocked nodes"):
        kept = ranking.keep(snr=50)
    assert kept == ["square", "mean", "root"]
    again = quantizers.in_float16_with_fewer_casts(model, kept)
    reference = onnx.reference.ReferenceEvaluator(again)  # Unlike ONNX Runtime, it computes in float16.
    assert spoiling.snr(reference.run(None, {"x": X}), spoiling.on_onnxruntime(model, {"x": X})) >= 50


def test_keep_for_a_module_in_float16_holds_in_eager_pytorch():
    def norm(x, keeps=False):
        doubled = x * 2
        wide = doubled.float() if keeps else doubled
        return doubled / (wide * wide).mean().sqrt().to(doubled.dtype)

    x = torch.from_numpy(X) * 200
    assert irrun.rank_precision(norm, (x,)).keep(snr=50) == ["mul_1", "mean", "sqrt"]
    assert snr(norm(x.half(), keeps=True), norm(x)) >= 50 > snr(norm(x.half()), norm(x))


def test_a_model_that_is_not_quantized_is_not_ok():
    ranking = irrun.rank_precision(chain(), (X,), quantized=chain())
    assert not ranking.ok and ranking.worst is None and "Nothing in the second model is quantized" in ranking.summary
    assert ranking.keep() == [] and ranking.histogram("first") is None


def test_files_are_taken_and_names_stay_text(tmp_path):
    model = chain()
    model.graph.node[0].name = "<script>x</script>"
    onnx.save(model, tmp_path / "float.onnx")
    onnx.save(converted(model, "qdq"), tmp_path / "int8.onnx")
    ranking = irrun.rank_precision(tmp_path / "float.onnx", quantized=str(tmp_path / "int8.onnx"))
    assert ranking.summary.startswith("On generated inputs")
    assert "&lt;script&gt;" in ranking._repr_html_() and "<script>" not in ranking._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantized": chain(), "dtype": "float16"}, "exclude each other"),
        ({"quantized": "missing.onnx"}, "quantized=: .*missing.onnx"),
        ({"quantized": chain(), "inputs": [(X,)]}, "inputs"),
        ({"quantized": chain(), "args": None, "inputs": []}, "inputs"),
        ({"quantized": chain(), "args": None, "inputs": [(X,), (X, X)]}, r"inputs\[1\]"),
        ({"quantized": parsed("(float[n, 32] x, float z) => (float[n, 32] y)", "y = Add(x, z)")}, "1 input and .* 2"),
        ({"quantized": parsed("(float[n, 32] x) => (float[32, n] y)", "y = Transpose(x)")}, "not two forms of one"),
        ({"quantized": parsed("(float[n, 8] x) => (float[n, 32] y)", "y = MatMul(x, u)", u=U[:8])}, "not two forms"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.rank_precision(chain(), **{"args": (X,), **options})


def test_the_two_models_the_wrong_way_round_are_refused():
    with pytest.raises(irrun.IrrunError, match="other way round"):
        irrun.rank_precision(converted(chain(), "qdq"), (X,), quantized=chain())


def test_bad_questions_to_a_ranking_are_refused():
    ranking = irrun.rank_precision(chain(), (X,), quantized=converted(chain(), "qdq"))
    for bad in ("30", None, math.nan, True):
        with pytest.raises(irrun.IrrunError, match="number of decibels"):
            ranking.keep(snr=bad)
    with pytest.raises(irrun.IrrunError, match="no row named 'third'"):
        ranking.histogram("third")
    with pytest.raises(irrun.IrrunError, match="No choice of nodes reaches 200 dB"):
        irrun.rank_precision(chain(), (X,), quantized=convert_float_to_float16(chain())).keep(snr=200)


@pytest.mark.parametrize(("name", "scheme"), spoiling.PRETRAINED)
def test_a_spoiled_layer_of_a_pretrained_model_ranks_first_and_keep_reaches_the_target(name, scheme):
    case = spoiling.pretrained_case(name, scheme)
    quantized, layer = case.quantized(), case.layers[len(case.layers) * 2 // 3]
    ranking = ranked(case, case.spoiled(quantized, layer, "weights", 8))
    assert (ranking.worst.name, ranking.table.cause[0]) == (layer, "weights")

    ranking = ranked(case, quantized)
    target = max(*ranking.output_snrs, case.snr(quantized)) + 3
    kept, again = spoiling.keep(case, ranking, target)
    assert 0 < len(kept) < len(ranking.table) and case.snr(again()) >= target
