"""Someone has only a TFLite file: it is run, reduced on LiteRT, written back and ranked."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import irrun
from irrun._formats.hollow import hollow
from irrun._graph.program import arguments_of, derive, format_of
from irrun._runner import environments
from tflite_ir.building import Builder, interpreted, schema
from tflite_ir.test_tflite import network

RNG = np.random.default_rng(0)
X = RNG.normal(size=(64, 16)).astype("f")
WEIGHTS = [np.rint(RNG.uniform(-127, 127, (16, 16))).astype("b") for _ in range(3)]
STEP = 0.004


def saved(builder, path):
    path.write_bytes(builder.bytes())
    return path


def layers(quantized=True, narrowed=1.0, weights=WEIGHTS):
    """Three dense layers. `narrowed` multiplies the scale of the second one's result."""

    def tensor(name, shape, scale, data=None):
        if quantized:
            how = schema.QuantizationParametersT(scale=[scale], zeroPoint=[0])
            b.tensor(name, shape, "INT8", None if data is None else data.tobytes(), quantization=how)
        else:
            b.tensor(name, shape, data=None if data is None else (data * np.float32(scale)).tobytes())

    b, value = Builder(), X
    b.subgraph("main", [0], [6])
    tensor("x", [64, 16], np.abs(X).max() / 127)
    for index, weight in enumerate(weights):
        value = value @ (WEIGHTS[index] * STEP).T
        tensor(f"w{index}", [16, 16], STEP, weight)
        tensor(f"y{index}", [64, 16], np.abs(value).max() / 127 * (narrowed if index == 1 else 1))
        b.op("FULLY_CONNECTED", [2 * index, 2 * index + 1, -1], [2 * index + 2], schema.FullyConnectedOptionsT())
    return b


def with_subgraphs():
    """A loop that doubles, a composite, a scatter and a window."""
    b = Builder()
    b.subgraph("main", [0], [7])
    for name in ("x", "doubled", "negated"):
        b.tensor(name, [4])
    b.tensor("at", [4, 1], "INT32", np.array([1, 1, 0, 3], "i").tobytes())
    b.tensor("scattered", [4])
    b.tensor("zero", [], data=bytes(4))
    b.tensor("unused", [1])
    b.tensor("y", [4])
    b.op("WHILE", [0], [1], schema.WhileOptionsT(1, 2))
    b.op("STABLEHLO_COMPOSITE", [1], [2], schema.StableHLOCompositeOptionsT("my.neg", 3, [0]))
    b.op("STABLEHLO_SCATTER", [0, 3, 2], [4], schema.StablehloScatterOptionsT(False, [], [0], [0], 1, False, 4))
    b.op("STABLEHLO_REDUCE_WINDOW", [4, 5], [7], schema.StablehloReduceWindowOptionsT([2], [1], [1], [1], [1, 0], 4))
    b.subgraph("condition", [0], [4])
    b.tensor("x", [4])
    b.tensor("axis", [1], "INT32", bytes(4))
    b.tensor("total", [])
    b.tensor("limit", [], data=np.float32(100).tobytes())
    b.tensor("less", [], "BOOL")
    b.op("SUM", [0, 1], [2], schema.ReducerOptionsT())
    b.op("LESS", [2, 3], [4])
    for name, op, operands, shape in (
        ("body", "ADD", [0, 0], [4]),
        ("neg", "NEG", [0], [4]),
        ("sum", "STABLEHLO_ADD", [0, 1], []),
    ):
        b.subgraph(name, sorted(set(operands)), [2])
        for each in "abc":
            b.tensor(each, shape)
        b.op(op, operands, [2], schema.AddOptionsT() if op == "ADD" else None)
    return b


def rewritten(program):
    """Through the writer, as every edit goes."""
    nodes = tuple(replace(node, name=f"{node.name} ") for node in program.nodes)
    data = format_of(program).for_compiler(derive(program, entry=replace(program.entry, nodes=nodes)))
    assert data != format_of(program).for_compiler(program)
    return data


@pytest.mark.parametrize(
    ("make", "args"),
    [
        (network, [np.array([[1, -2, 3.1]], "f"), np.array([True])]),
        (network, [np.array([[1, -2, 3.1]], "f"), np.array([False])]),
        (with_subgraphs, [np.arange(1, 5, dtype="f")]),
    ],
)
def test_subgraphs_run_and_are_written_as_litert_runs_them(make, args, tmp_path):
    program = irrun.load(saved(make(), tmp_path / "m.tflite"), args)
    (expected,) = interpreted(make().bytes(), args)
    assert expected.any()
    np.testing.assert_array_equal(irrun.run(program).outputs[0], expected, strict=True)
    np.testing.assert_array_equal(interpreted(rewritten(program), args)[0], expected, strict=True)


def test_a_signature_is_what_litert_runs(tmp_path):
    program = irrun.load(saved(network(), tmp_path / "m.tflite"), entry="negate")
    irrun.check(program).assert_ok()


def test_an_op_that_litert_refuses_is_the_culprit(tmp_path):
    b = layers(quantized=False)
    b.tensor("whole", [64, 16], "INT32")
    b.tensor("sine", [64, 16], "INT32")
    b.op("CAST", [6], [7])
    b.op("SIN", [7], [8])
    b.graph.outputs = [8]
    (culprit,) = irrun.find_culprits(saved(b, tmp_path / "m.tflite"))
    assert [node.op for node in culprit.program.nodes] == ["tflite.SIN"] and culprit.confirmed
    culprit.save(tmp_path / "culprit")
    assert irrun.check(tmp_path / "culprit").stage == culprit.outcome.stage == "load"


@pytest.mark.parametrize("kind", ["INT16", "FLOAT32"])
def test_a_saved_culprit_has_no_real_weights(kind, tmp_path):
    secret, b = (RNG.normal(size=(40, 50)) * 99).astype(kind.lower()), Builder()
    b.subgraph("main", [0], [2])
    b.tensor("x", [40, 50], kind)
    b.tensor("w", [40, 50], kind, secret.tobytes())
    b.tensor("y", [40, 50], "BOOL")
    b.op("POW", [0, 1], [2]) if kind == "INT16" else b.op("LOGICAL_AND", [0, 1], [2])
    (culprit,) = irrun.find_culprits(saved(b, tmp_path / "m.tflite"))
    culprit.save(tmp_path / "culprit")
    assert culprit.confirmed and not irrun.check(tmp_path / "culprit").ok
    assert not [each for each in (tmp_path / "culprit").iterdir() if secret.tobytes()[:16] in each.read_bytes()]


def test_holes_are_where_the_constants_are(tmp_path):
    parts = hollow(irrun.load(saved(layers(), tmp_path / "m.tflite")))
    others = {number: np.flip(each) for number, each in enumerate(WEIGHTS)}
    pieces = parts.pieces({}, holes=others)
    filled = b"".join(others[each].tobytes() if isinstance(each, int) else each for each in pieces)
    assert len(pieces) == 7 and [filled] == parts.pieces(others)
    np.testing.assert_array_equal(parts.filled(others).constants["w1"], others[1])


def test_a_wrong_integer_kernel_is_told_from_rounding(tmp_path):
    def run(program, *, off):
        lines = irrun.backend("litert")._compiler.by_format["tflite"]["steps"](program)
        pairs = enumerate(program.entry.outputs)
        return [
            *lines,
            *(irrun.Step("run", f"outputs[{at}] = outputs[{at}] // 8 * 8") for at, value in pairs if value.name == off),
        ]

    imports = "from ai_edge_litert.interpreter import Interpreter"
    compiler = irrun.Compiler("planted", run, formats=["tflite"], packages=["ai-edge-litert"], imports=imports)
    path = saved(layers(), tmp_path / "m.tflite")
    assert irrun.compare(path, [X]).ok
    found = irrun.compare(path, [X], backend=irrun.backend(compiler, off="y2"))
    assert found.first_mismatch.name == "#2"
    assert irrun.check(path, [X], backend=irrun.backend(compiler, off="y2")).stage == "mismatch"


def test_the_layer_that_clips_ranks_first_with_and_without_the_float_file(tmp_path):
    spoiled, floats = saved(layers(narrowed=0.1), tmp_path / "q.tflite"), saved(layers(False), tmp_path / "f.tflite")
    for ranking in (irrun.rank_precision(spoiled, [X]), irrun.rank_precision(floats, [X], quantized=spoiled)):
        worst, second = ranking.table.iloc[0], ranking.table.iloc[1]
        assert worst["name"] == "#1" and worst["clipped"] > 0.5 and worst["snr"] < 5 < 30 < second["snr"]
    assert "without its roundings" in irrun.rank_precision(spoiled, [X]).summary


def test_diff_tells_a_step_from_a_fault(tmp_path):
    floats = saved(layers(False), tmp_path / "f.tflite")
    assert irrun.diff(floats, saved(layers(), tmp_path / "q.tflite"), [X]).ok
    spoiled = saved(layers(weights=[WEIGHTS[0], WEIGHTS[1].T, WEIGHTS[2]]), tmp_path / "s.tflite")
    assert irrun.diff(floats, spoiled, [X]).first_mismatch.name == "#1"


def test_a_quantized_file_is_compared_with_its_module(tmp_path):
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16, bias=False) for _ in WEIGHTS))
    for layer, weight in zip(model, WEIGHTS, strict=True):
        layer.weight.data = torch.from_numpy(weight * np.float32(STEP))
    args, path = (torch.from_numpy(X),), saved(layers(), tmp_path / "q.tflite")
    assert irrun.compare(path, args, reference=model).ok
    assert irrun.compare(path, args, reference=model, backend="litert").ok
    model[1].weight.data = model[1].weight.data.T
    assert not irrun.compare(path, args, reference=model).ok


def test_a_module_of_int64_fits_the_file_of_int32(tmp_path):
    torch = pytest.importorskip("torch")

    class Applied(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function

        def forward(self, x):
            return self.function(x)

    b = Builder()
    b.subgraph("main", [0], [1])
    b.tensor("x", [3], "INT32")
    b.tensor("y", [3], "INT32")
    b.op("NEG", [0], [1])
    path, args = saved(b, tmp_path / "m.tflite"), (torch.arange(3),)
    assert irrun.compare(path, args, reference=Applied(torch.neg)).ok
    assert not irrun.compare(path, args, reference=Applied(torch.abs)).ok
    with pytest.raises(irrun.IrrunError, match="must be i32"):
        irrun.run(path, (args[0] << 40,))


def test_the_cases(cases):
    program = irrun.load(cases / "faults/bad-reshape.tflite")
    (culprit,) = irrun.find_culprits(program)
    assert (
        "RESHAPE): It turns 6 elements into 7" in program.problems[0]
        and culprit.program.nodes[0].op == "tflite.RESHAPE"
    )
    worst = irrun.rank_precision(cases / "faults/bad-scale.tflite").table.iloc[0]
    assert worst["op"] == "tflite.ADD" and worst["clipped"] > 0.5


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    python = environments.build(sys.executable, ["litert-torch==0.10.0", "transformers"], ["torch"])
    script = [python, Path(__file__).with_name("convert.py")]
    subprocess.run(script, cwd=folder, env=environments.variables(python), check=True, capture_output=True)
    return folder


@pytest.mark.full
@pytest.mark.parametrize("name", ["resnet", "resnet-int8", "minilm", "minilm-dynamic", "mobilenet"])
def test_real_models_agree_with_litert_at_every_op(converted, name):
    program = irrun.load(converted / f"{name}.tflite", list(np.load(converted / f"{name}.npz").values()))
    (ours,), (theirs,) = irrun.run(program).outputs, interpreted(rewritten(program), arguments_of(program), True)
    if "-" in name:
        assert np.corrcoef(ours.flat, theirs.flat)[0, 1] > 0.99
    else:
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(ours, np.load(converted / f"{name}.npy"), rtol=1e-4, atol=1e-4)
    for xnnpack in (True, False):
        found = irrun.compare(program, backend=irrun.backend("litert", xnnpack=xnnpack))
        assert "not observed" not in set(found.table["verdict"])
        if "minilm" in name and not xnnpack:  # LiteRT's own ADD clamps to the finite floats, and the mask is -inf.
            assert found.first_mismatch.op == "tflite.ADD" and "expected -inf, actual -3.4028235e+38" in found.summary
        else:
            assert found.ok, found.summary
