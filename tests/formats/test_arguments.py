"""The ways to write `args`, the inputs that irrun makes up, and what it says of arguments that do not fit."""

import collections
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.fx.experimental.proxy_tensor import make_fx

import irrun
from formats.zoo import CASES, Fn, assert_same, randn, shared
from irrun._formats.npz import write_npz
from irrun._graph.torch_tensors import to_numpy

X, Y = randn(2, 3), randn(3)


class Subtract(nn.Module):
    def forward(self, x, y, scale=1):
        return (x - y) * scale


@pytest.fixture(scope="module")
def subtract():
    return irrun.load(Subtract(), {"scale": 1, "y": Y * 0, "x": X * 0})


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ((X, Y), None),
        ([X, Y, np.int64(1)], None),
        ({"y": Y, "x": X}, None),
        (X, {"y": Y}),
        (None, {"y": Y, "x": X, "scale": 1}),
        ((X.numpy(), Y.numpy()), None),
        ((X.numpy()[::-1].copy()[::-1], Y.numpy().astype(">f4")), None),
        ((X.clone().requires_grad_(), nn.Parameter(Y)), None),
    ],
)
def test_ways_to_write_args(subtract, args, kwargs):
    for source in (Subtract(), subtract):
        assert_same(irrun.run(source, args, kwargs=kwargs).outputs, [X - Y])


def test_one_tensor_given_twice_is_two_inputs():
    program = irrun.load(Subtract(), (X, X))
    assert_same(irrun.run(program, (X, X * 3)).outputs, [X * -2])


def test_nested_arguments_match_by_key_and_flat_ones_by_order():
    pair = collections.namedtuple("Pair", "first second")
    program = irrun.load(Fn(lambda d, p: d["a"] - d["b"] * p.second), ({"a": X, "b": Y}, pair(X, X)))
    expected = [X * 2 - Y * (X + 1)]
    assert_same(irrun.run(program, ({"b": Y, "a": X * 2}, pair(X, X + 1))).outputs, expected)
    assert_same(irrun.run(program, (X * 2, Y, X, X + 1)).outputs, expected)
    with pytest.raises(irrun.IrrunError, match=r"takes \['a', 'b'\], but was given \['a'\]"):
        irrun.load(program, ({"a": X}, pair(X, X)))
    with pytest.raises(irrun.IrrunError, match="must be a Pair of 2 items"):
        irrun.load(program, ({"a": X, "b": Y}, (X,)))


def test_bare_npz(subtract, tmp_path):
    np.savez(tmp_path / "ordered.npz", X, Y)
    np.savez_compressed(tmp_path / "named.npz", y=Y, x=X)
    for source in (Subtract(), subtract):
        assert_same(irrun.run(source, tmp_path / "ordered.npz").outputs, [X - Y])
        assert_same(irrun.run(source, str(tmp_path / "named.npz")).outputs, [X - Y])


def test_bfloat16_from_numpy(tmp_path):
    array = X.numpy().astype(ml_dtypes.bfloat16)
    np.savez(tmp_path / "inputs.npz", array)
    for args in (array, tmp_path / "inputs.npz"):
        assert_same(irrun.run(Fn(torch.neg), args).outputs, [-X.bfloat16()])


def test_npz_with_a_manifest_keeps_shared_storage(tmp_path):
    case = CASES["shared"]
    write_npz(tmp_path / "inputs.npz", ["a", "b"], to_numpy(shared()))
    for source in (case.module(), irrun.load(case.module(), (randn(3, 4), randn(3, 4)))):
        assert_same(irrun.run(source, tmp_path / "inputs.npz").outputs, case.expected())


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), None, r"takes \['x', 'y', 'scale'\]"),
        ((X, Y, 1, 2), None, "takes 3 argument.*not 4"),
        ((X, Y), {"x": X}, "x was given both by position and by name"),
        ({"x": X, "z": Y}, None, "'z'"),
        ((X, Y, 2), None, "scale was fixed to 1 at export"),
        ((X.double(), Y), None, r"x must be f32\[2, 3\], but was given f64\[2, 3\]"),
        ((X, Y[:2]), None, r"y must be f32\[3\], but was given f32\[2\]"),
        ((X, None), None, "y must be .* given None"),
        ((X.to_sparse(), Y), None, "dense tensors"),
        ((X, Y), [1], "kwargs= takes a dict"),
        ("absent.npz", None, "absent.npz: No such file"),
    ],
)
def test_arguments_that_do_not_fit_a_program(subtract, args, kwargs, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(subtract, args, kwargs=kwargs)


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        (Subtract(), None, r"Subtract.forward\(x, y, scale=1\).*Pass example inputs"),
        (Subtract(), (X, randn(4)), r"(?s)broadcast.*test_arguments.py:\d+: return \(x - y\) \* scale"),
        (Subtract(), (X, np.array(["a"])), "dtype <U1"),
        (nn.Linear(3, 2), {"a": X}, "put it in a tuple"),
        (nn.Linear(3, 2), np.ones((2, 3)), "cannot multiply float64 and float32"),
        (nn.Sequential(nn.ReLU(), nn.Linear(4, 2)), X, r"in module 1 \(Linear\)"),
        (Fn(lambda x: x if x.sum() > 0 else -x), X, r"(?s)test_arguments.py:\d+.*torch.cond"),
        (Subtract, (X, Y), r"Pass an instance: Subtract\("),
        (X, X, "must be an nn.Module"),
        ("absent.pt2", None, "absent.pt2: No such file"),
    ],
)
def test_sources_that_cannot_be_loaded(source, args, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(source, args)


def test_a_failure_inside_a_branch_names_its_own_line():
    def square(x):
        return x @ x

    with pytest.raises(irrun.IrrunError, match=r"(?s)same reduction dim.*: return x @ x"):
        irrun.load(Fn(lambda x: torch.cond(x.sum() > 0, square, torch.sin, (x,))), X)


def test_failed_exports_leave_stderr_empty():
    script = """
import torch, irrun
class Branch(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x
for model in (Branch(), torch.nn.Linear(4, 2)):
    try:
        irrun.load(model, torch.ones(3))
    except irrun.IrrunError:
        print("refused")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (result.stdout.split(), result.stderr) == (["refused", "refused"], "")


def test_the_models_own_prints_are_shown(capsys):
    irrun.load(Fn(lambda x: (print("tracing", file=sys.stderr), x + 1)[1]), X)
    assert capsys.readouterr().err == "tracing\n"


@pytest.mark.parametrize(
    ("rows", "message"),
    [((65, 130), "at most 64, but is 65"), ((4, 7), r"must have the form 2\*s"), ((4, 6), "but are 4 and 6")],
)
def test_dynamic_sizes_are_checked(rows, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.load(CASES["sizes"].export(), (randn(rows[0], 3), randn(rows[1], 3)))


def test_sizes_on_which_the_module_takes_another_path_are_refused(tmp_path):
    class Even(nn.Module):
        def forward(self, x):
            return x + 1 if x.shape[0] % 2 == 0 else x - 1

    exported = torch.export.export(Even(), (randn(4),), dynamic_shapes=({0: Dim.AUTO},))
    torch.export.save(exported, tmp_path / "even.pt2")
    for source in (exported, tmp_path / "even.pt2"):
        assert_same(irrun.run(source, randn(6)).outputs, [randn(6) + 1])
        with pytest.raises(irrun.IrrunError, match=r"exported for inputs with .*% 2"):
            irrun.load(source, randn(5))


def test_generated_inputs_are_seeded_valid_and_declared():
    def function(table, ids, single, divisor):
        return nn.functional.embedding(ids.view(5, 10), table), table[:1][single], ids // divisor, table.log()

    ones = torch.ones(50, dtype=torch.int64)
    graph = make_fx(function)(randn(3, 9).t(), ones * 2, ones * 0, ones)
    first, second = irrun.run(graph), irrun.run(graph)
    table, ids, single, divisor = (first[value.name] for value in first.program.entry.inputs)
    assert 1 < ids.max() < 9 and ids.min() >= 0 and not single.any() and divisor.all() and table.flags.f_contiguous
    assert_same(first.outputs, function(*map(torch.from_numpy, (table, ids, single, divisor))))
    assert_same(first.outputs, second.outputs)
    assert np.isfinite(first.outputs[3]).all()
    assert first.inputs_generated and "generated inputs" in repr(first)
    assert not irrun.run(first.program, (table, ids, single, divisor)).inputs_generated


def test_a_file_without_example_inputs_gets_generated_ones(tmp_path):
    exported = CASES["sizes"].export()
    exported.example_inputs = None
    torch.export.save(exported, tmp_path / "model.pt2")
    trace = irrun.run(tmp_path / "model.pt2")
    assert trace.inputs_generated
    assert_same(trace.outputs, CASES["sizes"].expected((torch.from_numpy(trace["x"]), torch.from_numpy(trace["y"]))))


def test_a_sequence_whose_size_is_called_tokens_is_no_token():
    text = "main (seq(float[tokens]) rows) => (float[?] y) { y = ConcatFromSequence <axis = 0> (rows) }"
    rows = [np.array([1, 2], np.float32), np.array([3, 4], np.float32)]
    assert irrun.run(text, (rows,)).outputs[0].tolist() == [1, 2, 3, 4]


def test_a_view_that_starts_inside_an_element_of_its_storage():
    pairs = np.arange(6, dtype=np.float32)[1:5].view(np.complex64)
    text = "ENTRY e {\n  x = c64[2] parameter(0)\n  ROOT y = c64[2] negate(x)\n}"
    assert irrun.run(text, (pairs,)).outputs[0].tolist() == [-1 - 2j, -3 - 4j]
