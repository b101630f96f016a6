"""What is left out or done side by side to save time changes no answer."""

import threading
import time

import pytest
import torch
from torch import nn

import irrun
from irrun._support import quota
from irrun._support.cancel import checkpoint
from irrun._support.threads import Repeater, in_parallel

# It exports the model, and then gets `erf` wrong.
_COMPILE = """\
compiled = torch.export.export(model, inputs).module()
for node in compiled.graph.find_nodes(op="call_function", target=torch.ops.aten.erf.default):
    node.target = torch.ops.aten.sin.default
compiled.recompile()"""


def compiler(compile=_COMPILE, own="", **fields):
    def steps(program, grad=False):
        return [irrun.Step("compile", compile), irrun.Step("run", "outputs = compiled(*inputs)")]

    def own_steps(program, grad=False):
        return [*steps(program), irrun.Step("run", own or "pass")]

    return irrun.Compiler("toy", steps, own_steps=own_steps, lazy_imports=["torch._dynamo"], reruns=True, **fields)


class Erf(nn.Module):
    def forward(self, x):
        return (3 * x).erf()


def deep(*erfs, layers=24):
    torch.manual_seed(0)
    parts = [nn.Sequential(nn.Linear(4, 4), Erf() if at in erfs else nn.LayerNorm(4)) for at in range(layers)]
    return nn.Sequential(*parts).eval(), (torch.randn(3, 4),)


def first_culprit(model, args, backend, **options):
    search = irrun.find_culprits(model, args, backend=backend, progress=False, **options)
    culprit = next(search)
    whole = [each for each in search.history if each.kind == "candidate" and each.ops == search.history[0].ops]
    return culprit, len(whole)


def test_the_export_is_not_compiled_where_a_cut_accounts_for_the_wrong_output():
    culprit, wholes = first_culprit(*deep(21), compiler())
    assert (culprit.ops, culprit.confirmed, wholes) == (["aten.erf.default"], True, 1)


def test_it_is_where_the_cut_accounts_for_only_a_part():
    culprit, wholes = first_culprit(*deep(20, 22), compiler())
    assert (culprit.ops, culprit.confirmed, wholes) == (["aten.erf.default"], True, 2)


class Unused(nn.Module):
    """The `erf` is upstream of the output, and has no effect on it."""

    def __init__(self, rest):
        super().__init__()
        self.rest = rest

    def forward(self, x):
        return self.rest(x + 0 * x.erf())


@pytest.mark.slow
def test_a_fault_that_does_not_reach_the_output_is_not_blamed_for_one_of_capture():
    model, args = deep(layers=13)
    culprit, _ = first_culprit(Unused(model).eval(), args, compiler(own="outputs = outputs + 1"))
    assert culprit.ops != ["aten.erf.default"] and "how the model is captured" in culprit.note


def workers_of(tmp_path, call, **fields):
    """The processes that compiled, in the order in which they began and ended."""
    note = f"import os, time\nprint(os.getpid(), file=open({str(tmp_path / 'log')!r}, 'a'), flush=True)"
    call(compiler(f"{note}\n{_COMPILE}\ntime.sleep(0.1)\n{note}", **fields))
    pids = (tmp_path / "log").read_text().split()
    return pids[::2] == pids[1::2], len(set(pids))


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(quota, "workers", lambda: 2)


@pytest.mark.parametrize(("exclusive", "workers"), [(False, None), (True, None), (False, 1)])
def test_the_proof_takes_a_spare_core_unless_that_is_ruled_out(two_cores, tmp_path, exclusive, workers):
    def call(backend):
        culprit, _ = first_culprit(*deep(1, layers=2), backend, workers=workers)
        assert (culprit.ops, culprit.confirmed, culprit.repeats) == (["aten.erf.default"], True, 16)

    in_turn, _ = workers_of(tmp_path, call, exclusive=exclusive)
    assert in_turn == bool(exclusive or workers)


@pytest.mark.parametrize(
    ("own", "stage", "routes"),
    [
        ("", "ok", 2),
        ("assert not torch.is_grad_enabled()", "run", 2),
        ("assert torch.is_grad_enabled(); import time; time.sleep(3600)", "run", 1),
    ],
)
def test_routes_that_run_side_by_side_are_judged_in_order(two_cores, own, stage, routes):
    outcome = irrun.check(*deep(), backend=compiler(own=own))
    assert outcome.stage == stage
    assert sum(each.startswith("gradients") for each in outcome.covered) == routes


def test_the_first_task_to_fail_ends_the_others():
    begun = threading.Event()

    def fails():
        assert begun.wait(60)
        raise LookupError

    def endless():
        while not begun.set():
            checkpoint()
            time.sleep(0.01)

    with pytest.raises(LookupError):
        in_parallel([fails, endless, endless], 2)


@pytest.mark.parametrize("widths", [(1, 1), (1, 3), (3, 1)])
@pytest.mark.parametrize("times", [1, 4, 10])
def test_a_repeater_makes_every_call(widths, times):
    assert sorted(Repeater(*widths).repeat(iter(range(99)).__next__, times)) == list(range(times))
