"""Tensors that a model writes, and that are neither parameters nor buffers."""

import pytest
import torch

import irrun
from irrun._formats.aten.describe import kinds_of, to_module
from planted import Unary


def test_a_written_constant_that_is_no_buffer_stays_a_plain_attribute():
    total, step = torch.zeros(3), torch.ones(3)
    program = irrun.load(Unary(lambda x: total.add_(x) + step), (torch.ones(3),))
    scope = {}
    exec(program.to_text(), scope)
    in_script = scope["Model"](*map(torch.tensor, program.constants.values()))
    for module in (to_module(program.entry, program.constants, kinds_of(program)), in_script):
        assert [each.tolist() for each in module.buffers()] == [[1, 1, 1]]
        module(torch.ones(3))
        assert module(torch.ones(3))[0].tolist() == [3, 3, 3]


@pytest.mark.slow
def test_a_function_that_tries_the_program_out_does_not_advance_it():
    def trying(program, example_inputs):
        program(*example_inputs)
        return program

    total = torch.zeros(3)
    assert irrun.check(irrun.load(Unary(lambda x: total.add_(x) * 2), (torch.ones(3),)), backend=trying).ok


@pytest.mark.full
def test_a_closure_s_tensor_that_export_will_not_have_written_is_cut_like_any_other():
    mean, var = torch.zeros(3), torch.ones(3)
    model = Unary(lambda x: torch.nn.functional.batch_norm(x.sin(), mean, var, training=True).cos())
    culprit = next(irrun.find_culprits(model, (torch.randn(4, 3),), backend="export", progress=False))
    assert (culprit.ops, culprit.outcome.stage, culprit.confirmed) == (["aten.batch_norm.default"], "convert", True)
