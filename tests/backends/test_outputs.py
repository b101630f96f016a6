"""Raw results of several runs, and the weights that a worker keeps between candidates."""

import io
import mmap

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import irrun
from irrun._compilers.registry import resolve
from irrun._compilers.session import Session
from irrun._engine.store import Stored
from irrun._guest.blobs import Blobs

N = 300_001  # More than a chunk of the pipe, and no multiple of a page.
TEXT = """
func.func @main(%x: tensor<300001xf32>) -> (tensor<300001xf32>, tensor<300001xbf16>, tensor<0xf32>) {
  %0 = stablehlo.add %x, %x : tensor<300001xf32>
  %1 = stablehlo.convert %0 : (tensor<300001xf32>) -> tensor<300001xbf16>
  %2 = stablehlo.slice %x [0:0] : (tensor<300001xf32>) -> tensor<0xf32>
  return %0, %1, %2 : tensor<300001xf32>, tensor<300001xbf16>, tensor<0xf32>
}"""


def rand(seed, *shape):
    return np.random.default_rng(seed).random(shape or N, np.float32)


def outputs(program, backend, arguments, memory=None):
    with Session(resolve(backend, program), program) as session:
        return session.outputs(program, arguments, memory)


def chatty(program, example_inputs):
    print("compiling")

    def run(x):
        if x[0] < 0:
            raise ValueError("negative")
        return x + x, (x + x).astype(__import__("ml_dtypes").bfloat16), x[:0]

    return run


def scaled(size=N):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20]>
        g (float[{size}] x) => (float[{size}] z) <float b = {{1}}> {{ y = Mul(x, w) z = Add(y, b) }}"""
    )
    model.graph.initializer.insert(0, numpy_helper.from_array(rand(9, size), "w"))
    return model


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(N))
        self.weight = nn.Parameter(torch.full((N,), 2.0))

    def forward(self, x):
        return self.total.add_(x.mul_(self.weight))


@pytest.mark.parametrize(
    "backend",
    [
        chatty,
        pytest.param("xla", marks=pytest.mark.full),
        pytest.param(irrun.backend("stablehlo-opt", passes=["canonicalize"]), marks=pytest.mark.slow),
    ],
)
def test_results_past_the_budget_wait_on_disk(backend):
    xs = [rand(seed) for seed in range(3)]
    outcome, runs = outputs(irrun.load(TEXT), backend, [(x,) for x in xs], memory=4 * N)
    assert outcome.ok and outcome.log.count("compiling") == (backend is chatty)
    assert [isinstance(run._items[0], Stored) for run in runs] == [False, True, True]
    for x, (double, narrow, empty) in zip(xs, runs, strict=True):
        assert np.array_equal(double, x + x) and empty.shape == (0,)
        assert narrow.dtype.name == "bfloat16" and np.array_equal(narrow, (x + x).astype(narrow.dtype))


def test_a_failure_in_a_later_run_gives_no_results():
    outcome, runs = outputs(irrun.load(TEXT), chatty, [(rand(0),), (-rand(1),)])
    assert (outcome.stage, runs) == ("run", []) and "negative" in outcome.message


def test_nowhere_to_spill_is_no_failure_of_the_backend(monkeypatch, tmp_path):
    monkeypatch.setenv("IRRUN_SPILL", str(tmp_path / "absent"))
    with pytest.raises(irrun.IrrunError, match=r"absent.*IRRUN_SPILL"):
        outputs(irrun.load(TEXT), chatty, [(rand(0),)], memory=0)


def test_other_shapes_go_to_what_was_compiled_for_the_first():
    def specialising(program, example_inputs):
        return lambda x: x + len(example_inputs[0])

    program = irrun.load("func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }")
    arguments = [(np.full(size, start, np.float32),) for size, start in ((1, 10), (2, 20), (1, 30))]
    assert [run[0].tolist() for run in outputs(program, specialising, arguments)[1]] == [[11], [21, 21], [31]]


def unchanged(program, example_inputs):
    return program


@pytest.mark.parametrize(
    ("backend", "keeps_buffers"),
    [
        pytest.param(unchanged, True, marks=pytest.mark.slow),
        pytest.param("inductor", True, marks=pytest.mark.full),
        *(pytest.param(name, False, marks=pytest.mark.full) for name in ("onnxruntime", "iree")),
    ],
)
def test_each_run_has_its_own_inputs_and_the_buffers_that_the_backend_keeps(backend, keeps_buffers):
    x, y = rand(0), rand(1)
    outcome, runs = outputs(irrun.load(Counter(), (x,)), backend, [(x,), (y,), (x,)])
    assert outcome.ok, outcome.message
    total = np.ones(N, np.float32)
    for given, (result,) in zip((x, y, x), runs, strict=True):
        assert np.array_equal(result, total + 2 * given)
        total = result if keeps_buffers else total


@pytest.mark.slow
def test_a_backend_that_writes_a_weight_leaves_it_whole_for_the_next_compile():
    def scribbling(program, example_inputs):
        def run(*inputs):
            results = program(*inputs)
            next(program.parameters()).zero_()
            return results

        return run

    x = rand(0)
    for _ in range(2):
        assert np.array_equal(outputs(irrun.load(Counter(), (x,)), scribbling, [(x,)])[1][0][0], 1 + 2 * x)


def test_onnx_weights_travel_once_for_all_candidates():
    from irrun._graph.cutting import Cut
    from irrun._runner.payload import Packer
    from irrun._search.scope import Scope

    whole = irrun.load(scaled(), (rand(0),))
    part, packer, weights = Scope(whole).apply(Cut(frozenset({0})), ()), Packer(), []
    for program in (whole, part):
        request, blobs = packer.pack(program)
        pieces = [blobs[digest] for digest in request["program"]["pieces"]]
        assert onnx.load_from_string(b"".join(pieces)) == onnx.load_from_string(program._format.for_compiler(program))
        weights += [piece for piece in pieces if len(piece) > N]
    assert len(weights) == 2 and all(np.shares_memory(piece, whole.constants["w"]) for piece in weights)
    assert irrun.check(whole).ok and irrun.check(part).ok


def test_a_worker_s_blobs_survive_writes_and_the_forgetting_of_others():
    blobs, contents = Blobs(), {name: rand(seed).tobytes() for seed, name in enumerate("abc")}
    for name, content in contents.items():
        blobs.receive(name, io.BytesIO(content), len(content))
    held = blobs["a"]
    np.frombuffer(blobs["b"], np.uint8)[:] = 0
    blobs.forget(["a", "c"])
    assert bytes(held) == contents["a"] and bytes(blobs["b"]) == contents["b"]
    assert blobs._end <= 4 * N + mmap.PAGESIZE
