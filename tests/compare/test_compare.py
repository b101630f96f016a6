import dataclasses
import gc
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import irrun
from irrun._dialects.aten import kernels as _registered  # noqa: F401
from irrun._dialects.registry import KERNELS
from irrun._engine.evaluator import Evaluator
from irrun._engine.executors import reference_for
from planted import Unary, chain, triple


@pytest.fixture
def plant(monkeypatch):
    def replace(op, function):
        monkeypatch.setitem(KERNELS, op, dataclasses.replace(KERNELS[op], function=function))

    return replace


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_a_healthy_network_agrees_in_every_row(dtype):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model = (
        nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.BatchNorm1d(8), nn.ReLU(inplace=True), layer).eval().to(dtype)
    )
    comparison = irrun.compare(model, (torch.randn(2, 4, 32).to(dtype),))
    comparison.assert_ok()
    assert comparison.first_mismatch is None
    assert list(comparison.table["name"]) == [node.name for node in comparison.program.nodes]
    assert set(comparison.table["verdict"]) <= {"agrees", "rounding"}


def test_a_wrong_kernel_is_blamed_and_what_follows_only_inherits(plant):
    plant("aten.sin.default", lambda xp, x: xp.sin(x) * xp.float32(1.01))
    comparison = irrun.compare(*chain(torch.sin, layers=1))
    assert list(comparison.table["verdict"]) == ["agrees", "agrees", "at fault", "inherited", "inherited"]
    assert not comparison.ok and comparison.first_mismatch.op == "aten.sin.default"
    with pytest.raises(AssertionError, match=r"sin \(aten.sin.default\).*expected"):
        comparison.assert_ok()


def test_a_kernel_that_raises_is_at_fault_and_the_table_goes_on(plant):
    plant("aten.sin.default", lambda xp, x: 1 / 0)
    table = irrun.compare(*chain(torch.sin, layers=1)).table
    assert list(table["verdict"]).count("at fault") == 1 and "ZeroDivisionError" in table["note"][2]


def test_an_op_checked_against_itself_is_never_a_match():
    assert irrun.compare(Unary(triple), (torch.ones(2),)).table["verdict"].tolist() == ["delegated"]


def test_random_ops_are_not_comparable_and_what_follows_still_is():
    comparison = irrun.compare(nn.Sequential(nn.Dropout(0.5), nn.Tanh()).train(), (torch.ones(64),))
    assert list(comparison.table["verdict"]) == ["not comparable", "agrees"]


def test_the_styled_table_keeps_a_models_text_as_text():
    model = nn.Sequential()
    model.add_module("<img src=x onerror=alert(1)>", nn.Tanh())
    page = irrun.compare(model, (torch.ones(2),))._repr_html_()
    assert "&lt;img src=x" in page and "<img" not in page and "background-color" in page


def test_eager_keeps_no_operand_for_the_collector_to_free():
    program = irrun.load(*chain(layers=1))
    gc.disable()
    try:
        given = np.ones((2, 4), np.float32)
        alive = weakref.ref(given)
        Evaluator(program, reference_for(program), record=False).run([given])
        del given
        assert alive() is None
    finally:
        gc.enable()
