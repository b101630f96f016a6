"""A compiler that computes in narrower floats, raises bare codes, or has imports that must come in order."""

from dataclasses import replace

import pytest
import torch
from torch import nn

import irrun
from irrun import Step

IN_BFLOAT16 = """\
class Narrow(torch.fx.Interpreter):
    def call_function(self, target, args, kwargs):
        args = [x.bfloat16() if isinstance(x, torch.Tensor) else x for x in args]
        return target(*args, **kwargs).float() * ({factor} if target is torch.ops.aten.sin.default else 1)
outputs = Narrow(torch.fx.symbolic_trace(model)).run(*inputs)"""


def narrow(factor=1):
    steps = [Step("run", IN_BFLOAT16.format(factor=factor))]
    return irrun.Compiler("narrow", lambda _: steps, precision=lambda: "precision = 'bfloat16'")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(16, 32), nn.Linear(32, 8)

    def forward(self, x):
        return self.down(self.up(x).sin()).tanh()


@pytest.fixture
def program():
    torch.manual_seed(0)
    return irrun.load(Net().eval(), (torch.randn(8, 16),))


def test_its_rounding_is_no_fault_and_it_says_so(program):
    said = "narrow computes in bfloat16 here, so floats are judged at that width."
    outcome, comparison = irrun.check(program, backend=narrow()), irrun.compare(program, backend=narrow())
    assert outcome.ok and said in outcome.message and comparison.ok and said in comparison.summary
    assert irrun.check(program, backend=replace(narrow(), precision=None)).stage == "mismatch"
    assert irrun.check(program, backend=irrun.backend(narrow(), rtol=1e-5, atol=1e-6)).stage == "mismatch"


def test_a_fault_past_that_rounding_is_still_found(program):
    assert irrun.compare(program, backend=narrow(1.05)).first_mismatch.op == "aten.sin.default"
    (culprit,) = irrun.find_culprits(program, backend=narrow(1.5), progress=False)
    assert culprit.ops == ["aten.sin.default"] and culprit.confirmed


def test_errors_with_one_code_are_told_apart_by_their_reasons(program):
    def steps(program):
        lacking = [node.op for node in program.nodes if node.op in ("aten.sin.default", "aten.tanh.default")]
        fail = f"print('why: no kernel for', {lacking[0]!r})\nraise RuntimeError('error 0x14')" if lacking else ""
        return [Step("load", fail), Step("run", "outputs = model(*inputs)")]

    def reason(message, log):
        return log.partition("why: ")[2].partition("\n")[0]

    found = list(irrun.find_culprits(program, backend=irrun.Compiler("coded", steps, reason=reason), progress=False))
    assert [each.ops for each in found] == [["aten.sin.default"], ["aten.tanh.default"]]
    assert found[0].outcome.fingerprint != found[1].outcome.fingerprint and all(each.confirmed for each in found)
    assert found[0].outcome.message.startswith("no kernel for aten.sin.default\nRuntimeError: error 0x14")


def test_a_reproducer_keeps_the_order_of_the_compilers_imports(program):
    imports = "import sys\nsys.modules['this'] = None\nimport abc"
    failing = irrun.Compiler("ordered", lambda _: [Step("compile", "raise ValueError('no')")], imports=imports)
    assert f"import torch\n{imports}\n" in next(irrun.find_culprits(program, backend=failing, progress=False)).code


def truncates_products(program, _):
    for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
        node.target, node.args = torch.mul, (node.args[0], int(node.args[1]))
    program.recompile()
    return program


def test_an_op_that_only_carries_a_wrong_dtype_to_the_result_is_not_blamed():
    def model(x, positions):
        return x + positions * 0.25

    args = torch.rand(6), torch.arange(6)
    (culprit,) = irrun.find_culprits(model, args, backend=truncates_products, progress=False)
    assert culprit.ops == ["aten.mul.Tensor"] and "expected f32, actual i64" in culprit.outcome.message
