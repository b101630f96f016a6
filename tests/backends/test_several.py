"""`check` on a list of backends."""

import pytest
import torch
from torch import nn

import irrun
from planted import aten, faulty, targets


class Net(nn.Module):
    def forward(self, x):
        return x.tanh().sinh().exp()


def plain(program, _):
    return program


def lacks_exp(program, _):
    if aten.exp.default in targets(program):
        raise NotImplementedError("<b>no</b> lowering")
    return program


def checked(*backends):
    return irrun.check(Net(), (torch.rand(3),), backend=list(backends))


def test_each_backend_has_its_stage_and_the_op_at_which_it_stops():
    found = checked(plain, lacks_exp, faulty)
    assert not found and found.outcomes["plain"].ok and list(found.culprits) == ["lacks_exp", "faulty"]
    assert found.table[["backend", "ops"]].to_numpy().tolist() == [
        ["plain", ""],
        ["lacks_exp", "aten.exp.default"],
        ["faulty", "aten.sinh.default"],
    ]
    assert found.table.source[1] == f"test_several.py:{Net.forward.__code__.co_firstlineno + 1}"
    assert found.culprits["lacks_exp"].confirmed and found.culprits["lacks_exp"].explain()
    assert "<b>" not in found._repr_html_()
    with pytest.raises(AssertionError, match=r"plain gets it right\. lacks_exp fails at stage compile, at aten\.exp"):
        found.assert_ok()


def test_a_backend_that_cannot_be_tried_is_not_known_and_stops_no_other():
    found = checked("xla", plain)
    assert not found.ok and found.table.stage.tolist() == ["unknown", "ok"]
    assert "does not take aten programs" in found.table.message[0]


def test_one_backend_may_come_twice():
    found = checked(plain, irrun.backend(plain, rtol=1e-3))
    assert found.ok and list(found.outcomes) == ["plain[0]", "plain[1]"]


@pytest.mark.parametrize(("backends", "message"), [((), "names each"), ((None,), "names each"), (("tmv",), "'tvm'")])
def test_a_bad_list_is_refused(backends, message):
    with pytest.raises(irrun.IrrunError, match=message):
        checked(*backends)
