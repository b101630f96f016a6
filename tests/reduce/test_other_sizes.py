"""The sizes at which a program with dynamic axes is tried unasked."""

import numpy as np
import pytest
import torch
from torch.export import Dim

import irrun
from irrun._formats.aten.sizes import other_shapes, other_sizes, resized
from irrun._graph.program import arguments_of
from planted import Lambda, Unary


def shapes(program):
    return [[each.shape for each in arguments_of(other)] for other in other_sizes(program)]


def test_they_are_smaller_of_the_other_parity_and_much_larger():
    program = irrun.load(Unary(torch.sin), (torch.randn(2, 8),), dynamic_shapes=({1: Dim.DYNAMIC},))
    assert shapes(program) == list(other_shapes(program)) == [[(2, 5)], [(2, 9)], [(2, 22)]]
    assert shapes(irrun.load(Unary(torch.sin), (torch.randn(2, 8),))) == []


def test_tied_sizes_move_together_within_their_range():
    n = Dim("n", min=6, max=12)
    model = Lambda(lambda x, y: torch.cat([x, x]) + y[1:])
    program = irrun.load(model, (torch.randn(8), torch.randn(17)), dynamic_shapes=(({0: n}, {0: 2 * n + 1}),))
    assert shapes(program) == [[(6,), (13,)], [(9,), (19,)], [(12,), (25,)]]


def test_they_keep_to_the_guards():
    program = irrun.load(Unary(lambda x: x.view(-1, 4)), (torch.randn(16),), dynamic_shapes=({0: Dim.AUTO},))
    sizes = [shape[0] for (shape,) in shapes(program)]
    assert len(set(sizes)) == 3 and min(sizes) < 16 < max(sizes) and all(size % 4 == 0 for size in sizes)


def test_indices_stay_valid():
    model, args = Lambda(lambda x, at: x[at]), (torch.randn(8), torch.tensor([7, 0, -8]))
    program = irrun.load(model, args, dynamic_shapes=(({0: Dim.DYNAMIC}, None),))
    assert [shape for shape, _ in shapes(program)] == [(5,), (9,), (22,)]


def test_a_size_that_the_program_cannot_run_is_left_out():
    text = """<ir_version: 10, opset_import: ["" : 20]>
    g (float[n] x) => (float[m, 2] y) <int64[2] shape = {-1, 2}> { y = Reshape(x, shape) }"""
    sizes = [shape[0] for (shape,) in shapes(irrun.load(text, (np.ones(8, np.float32),)))]
    assert len(set(sizes)) == 3 and all(size % 2 == 0 for size in sizes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64], ids=str)
def test_a_resized_tensor_keeps_its_values_and_layout_but_does_not_repeat(dtype):
    x = torch.linspace(0.1, 2, 48).to(dtype).view(2, 3, 2, 4).contiguous(memory_format=torch.channels_last)
    larger = resized(x.requires_grad_(), (2, 3, 2, 8))
    assert larger.dtype == dtype and larger.requires_grad and larger.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(larger[..., :4], x) and not (larger[..., 4:] == x).any()


def test_a_resized_mask_is_still_a_mask():
    assert resized(np.array([1, 0, -np.inf], np.float32), (5,)).tolist() == [1, 0, -np.inf, 1, 0]
