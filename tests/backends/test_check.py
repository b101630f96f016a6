"""`check` on real worker processes."""

import os
import sys
import threading

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from planted import Lambda, Unary, chain, faulty, triple


def check(function, *args, backend=faulty, **options):
    return irrun.check(Lambda(function), args or (torch.rand(2, 3),), backend=backend, **options)


@pytest.mark.parametrize(
    ("op", "stage", "words"),
    [
        (torch.tanh, "ok", "agrees"),
        (torch.sinh, "compile", "NotImplementedError: no lowering"),
        (torch.cosh, "run", "RuntimeError: kernel fault"),
        (torch.cos, "mismatch", "6 of 6 values differ"),
        (torch.asinh, "crash", "SIGABRT while compiling"),
        (torch.tanh, "ok", "agrees"),
    ],
)
def test_stages_are_told_apart(op, stage, words):
    outcome = check(op)
    assert outcome.stage == stage and words in outcome.message
    assert outcome.versions["torch"] == torch.__version__


def test_a_hang_is_a_timeout():
    assert check(torch.atan, backend=irrun.backend(faulty, timeout=1)).stage == "timeout"


def test_a_fingerprint_names_the_failure_and_not_the_program():
    small, large = check(torch.cosh), irrun.check(*chain(torch.cosh), backend=faulty)
    assert small.message != large.message
    assert small.fingerprint == large.fingerprint != check(torch.sinh).fingerprint


def test_a_flood_is_bounded_and_native_output_is_kept(capfd):
    def noisy(program, inputs):
        os.write(2, b"first words\n")
        for _ in range(2000):
            os.write(1, b"\xff" * 50_000)
        os.write(2, b"last words\n")
        os._exit(0)

    outcome = check(torch.tanh, backend=noisy)
    assert outcome.stage == "crash" and "exit status 0" in outcome.message
    assert "first words" in outcome.log and "last words" in outcome.log and len(outcome.log) < 200_000
    assert capfd.readouterr() == ("", "")


def inspecting(program, inputs):
    """Reports what it was given, as its error."""
    graph = [(node.op, str(node.target), getattr(node.meta.get("val"), "shape", None)) for node in program.graph.nodes]
    tensors = [(each.dtype, each.stride(), each.storage_offset()) for each in inputs]
    storages = len({each.untyped_storage().data_ptr() for each in inputs})
    raise ValueError(f"pid={os.getpid()} {graph} {tensors} storages={storages}")


def test_a_function_gets_the_undecomposed_graph_and_real_strides_in_a_warm_process():
    base, layer = torch.rand(6, 4).bfloat16(), nn.Linear(3, 2).bfloat16()
    model = Lambda(lambda a, b: (layer(a), b + 1))
    first, second = (irrun.check(model, (base[1:4].t(), base[5]), backend=inspecting).message for _ in range(2))
    assert first == second and f"pid={os.getpid()} " not in first
    assert "('call_function', 'aten.linear.default', torch.Size([4, 2]))" in first
    assert "[(torch.bfloat16, (1, 4), 4), (torch.bfloat16, (1,), 20)] storages=1" in first


def test_writes_reach_neither_the_caller_nor_the_next_check():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            return x.add_(self.count.add_(1)) * 2

    def tries_it_out(program, inputs):
        program(*inputs)
        return program

    model, x = Counter(), torch.zeros(2)
    assert [irrun.check(model, (x,), backend=tries_it_out).stage for _ in range(2)] == ["ok", "ok"]
    assert model.count.item() == 0 and not x.any()


def test_a_lost_write_to_an_input_is_a_mismatch():
    outcome = check(lambda x: x.mul_(2).sum(), backend=lambda program, _: lambda x: program(x.clone()))
    assert outcome.stage == "mismatch" and outcome.message.startswith("input ")


def test_random_and_uninitialised_values_raise_no_alarm_and_hide_no_other_output():
    outcome = check(lambda x: (torch.rand_like(x) + x, torch.empty_like(x), x.tanh()))
    assert outcome.ok and "its own were followed: output 0" in outcome.message
    assert check(lambda x: (torch.rand_like(x), torch.empty_like(x).copy_(x.cos()))).stage == "mismatch"


def test_dynamic_shapes_control_flow_and_plain_numbers_cross_to_the_worker():
    def model(x):
        y = torch.cond(x.sum() > 0, torch.sin, torch.tanh, (x,))
        _, y = torch.while_loop(lambda i, a: i < 3, lambda i, a: (i + 1, a * 2), (torch.tensor(0), y))
        return y.reshape(x.shape[0] * 3), x.shape[0], x[x > 0.5], x.masked_fill(x > 0.5, float("-inf")) * 1j

    program = irrun.load(Unary(model), (torch.rand(2, 3),), dynamic_shapes=({0: torch.export.Dim("n")},))
    assert irrun.check(program, (torch.rand(5, 3),), backend=faulty).ok


def test_a_custom_op_is_registered_in_the_worker():
    assert check(lambda x: triple(x).tanh()).ok


def test_the_notebooks_default_dtype_holds_in_the_worker():
    torch.set_default_dtype(torch.float64)
    try:
        assert check(lambda x: x / 3 + torch.ones(2), torch.arange(2)).ok
    finally:
        torch.set_default_dtype(torch.float32)
    assert check(lambda x: x / 3, torch.arange(2)).ok


def test_an_autocast_block_is_part_of_the_model_or_of_its_call():
    def wide(program, _):
        return lambda x: [x @ x.t()]

    with torch.autocast("cpu"):
        assert check(lambda x: x @ x.t()).ok
        assert "expected bf16, actual f32" in check(lambda x: x @ x.t(), backend=wide).message
    assert check(torch.autocast("cpu")(lambda x: x @ x.t())).ok


def test_the_users_tolerance_replaces_the_default():
    assert check(torch.cos, backend=irrun.backend(faulty, atol=2)).ok


def test_checks_from_several_threads_do_not_mix():
    programs = {op: irrun.load(Unary(getattr(torch, op)), (torch.rand(2),)) for op in ("sinh", "cosh")}
    stages = {}
    threads = [
        threading.Thread(target=lambda op=op: stages.update({op: irrun.check(programs[op], backend=faulty).stage}))
        for op in programs
    ]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert stages == {"sinh": "compile", "cosh": "run"}


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: irrun.backend("onnxrutime"), "Did you mean 'onnxruntime'"),
        (lambda: irrun.backend("litert", opset=3), "no option 'opset'"),
        (lambda: irrun.backend("litert", python="/nowhere/python"), "not a Python interpreter"),
        (lambda: irrun.backend("litert", requires=["--index-url=x"]), "pip requirements"),
        (lambda: irrun.backend("inductor", timeout=0), "positive number"),
        (lambda: irrun.backend("inductor", config={"x": np.zeros}), "plain numbers"),
        (lambda: irrun.backend(lambda program: program), r"must take \(program, example_inputs\)"),
        (lambda: check(torch.tanh, backend=3), "not a int"),
        (lambda: check(torch.tanh, backend=lambda p, x, lock=threading.Lock(): p), "cannot be sent"),  # noqa: B008
        (lambda: check(torch.tanh, backend=lambda p, x: None), "must return a function"),
        (lambda: check(lambda x, i: x[i], torch.ones(2), torch.tensor([5])), "Eager PyTorch cannot run index"),
    ],
)
def test_mistakes_are_errors_and_never_outcomes(make, words):
    with pytest.raises(irrun.IrrunError, match=words):
        make()


@pytest.fixture(scope="module")
def bare_environment(tmp_path_factory):
    import venv

    folder = tmp_path_factory.mktemp("an env")
    venv.create(folder)
    return folder


def test_a_missing_backend_says_what_to_install(bare_environment):
    with pytest.raises(irrun.IrrunError, match=r"pip install litert-torch(.|\n)*requires=\['litert-torch'\]"):
        check(torch.tanh, backend=irrun.backend("litert", python=bare_environment))


def test_an_environment_that_cannot_be_built_says_why_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("IRRUN_CACHE", str(tmp_path))
    missing = str(tmp_path / "missing-1.0-py3-none-any.whl")
    with pytest.raises(irrun.IrrunError, match=r"Cannot build an environment(.|\n)*missing-1.0"):
        check(torch.tanh, backend=irrun.backend(faulty, python=sys.executable, requires=[missing]))
    assert not [path for path in (tmp_path / "environments").iterdir() if path.is_dir()]


def test_a_function_may_define_a_class_whose_body_reads_its_globals():
    def backend(program, example_inputs):
        class Runner:
            error = pytest.UsageError

        return program if Runner.error else None

    assert irrun.check(nn.Tanh(), (torch.ones(2),), backend=backend).ok
