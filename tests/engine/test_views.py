"""Views and copies against eager: the same elements, the same strides, and storage shared in the same cases."""

import pytest
import torch

import irrun
from engine.differential import Function, run
from engine.movement import DTYPES, check, check_dtypes, distinct

aten = torch.ops.aten
LAST = torch.channels_last
CUBE, IMAGE, EMPTY = (2, 3, 4), (2, 3, 2, 4), (2, 0, 3)
FEW = (torch.float32, torch.bfloat16, torch.bool)

CASES = {
    "view": (CUBE, lambda x: (x.view(-1, 4), x[:, 1:].view(2, 8), x.view_as(x.view(24)), aten._unsafe_view(x, [6, 4]))),
    "reshape that copies": (CUBE, lambda x: (x.mT.reshape(-1), x[:, 1:].flatten(), x.mT.reshape_as(x))),
    "reshape with gaps": (CUBE, lambda x: (x[..., ::2].reshape(-1), x[..., ::2].ravel(), x.ravel(), x.flatten(1))),
    "reshape expanded": ((3,), lambda x: (x.expand(2, 2, 3).reshape(4, 3), x.expand(2, 3).reshape(6))),
    "unflatten": (CUBE, lambda x: (x.unflatten(-1, (2, -1)), x.mT.unflatten(1, (2, 2)))),
    "squeeze": ((1, 3, 1), lambda x: (x.squeeze(), x.squeeze(1), x.squeeze(-1), x.squeeze((0, 1)), x.unsqueeze(-1))),
    "permute": (CUBE, lambda x: (x.permute(2, 0, -2), x.transpose(0, -1), x.mT, x.mH, x[0].T, x[0].t(), x[0].H)),
    "movedim": (CUBE, lambda x: (x.movedim(0, -1), x.movedim((0, 1), (2, 0)), x.swapaxes(0, 1))),
    "expand": ((3, 1), lambda x: (x.expand(2, -1, 4), x.expand_as(x.repeat(1, 2)))),
    "broadcast": ((3, 1), lambda x: (torch.broadcast_tensors(x, x.T), x.broadcast_to(3, 0))),
    "meshgrid": ((5,), lambda x: [torch.meshgrid(x[:2], x[2:], x[0], indexing=order) for order in ("ij", "xy")]),
    "slice": (CUBE, lambda x: (x[:, -2:], x[..., 1:99:2], x[:, 2:1], x[-99:1], x[1, -1, 2], x.narrow(2, -3, 2))),
    "split": (CUBE, lambda x: (x.split(3, 2), x.split([1, 0, 2], 1), x.chunk(3, -1), x.unbind(1))),
    "tensor_split": (CUBE, lambda x: (x.tensor_split(3, 2), x.tensor_split([3, 1, -1], 2), x.hsplit(3), x.vsplit([1]))),
    "diagonal": (CUBE, lambda x: (x.diagonal(), x.diagonal(1, 2, 1), x.diagonal(-1, 0, 2), x.diagonal(9))),
    "unfold": (CUBE, lambda x: (x.unfold(2, 2, 1), x.unfold(1, 2, 2), x[1].mT.unfold(0, 4, 3), x.unfold(0, 0, 1))),
    "as_strided": (CUBE, lambda x: (x.as_strided((2, 2), (1, 5), 3), x[1].as_strided((3, 2), (0, 2)))),
    "as_strided before the view": (CUBE, lambda x: x[1].as_strided((4,), (2,), 1)),
    "alias": (CUBE, lambda x: (aten.alias(x), x.detach(), torch.atleast_3d(x[0]), torch.atleast_2d(x[0, 0]))),
    "in place": ((1, 3), lambda x: x.detach_().t_().unsqueeze_(0).transpose_(0, 1).squeeze_(1)),
    "copy forms": (CUBE, lambda x: (aten.view_copy(x, [-1]), aten.select_copy(x, 1, 1), aten.split_copy(x, 1))),
    "more copy forms": (CUBE, lambda x: (aten.expand_copy(x, [2, 2, 3, 4]), aten.unfold_copy(x, 2, 2, 1))),
    "view as bytes": (CUBE, lambda x: (x.view(torch.uint8), x.view(torch.uint8).view(x.dtype), x.view(torch.int32))),
    "contiguous": (IMAGE, lambda x: (aten.contiguous(x), x.mT.contiguous(), x.contiguous(memory_format=LAST))),
    "clone": (IMAGE, lambda x: (x.mT.clone(), x.mT[:, 1:].clone(), x.clone(memory_format=LAST))),
    "to": (IMAGE, lambda x: (x.to(x.dtype), x.to("cpu"), x.to(x, copy=True), x.mT.double(), x.type_as(x))),
    "to a format": (
        IMAGE,
        lambda x: (y := x.to(memory_format=LAST), y[:, :2].to(memory_format=LAST), x.mT.to(x.dtype)),
    ),
    "to a format it is near": (IMAGE, lambda x: x.mT.to(memory_format=torch.contiguous_format)),
    "copy_": (CUBE, lambda x: (x[0].copy_(x[1, 0].double()), x[1, 1].fill_(1), x[1, 2].zero_(), aten.copy(x, x[0]))),
    "fill_": ((5, 2), lambda x: (x.clone().fill_diagonal_(1, wrap=True), x[0].fill_(x[4, 1]))),
    "write through a diagonal": ((3, 3), lambda x: x.diagonal(1).fill_(1)),
    "resize_": (CUBE, lambda x: (x[1].mT.resize_(2, 5), x.clone().resize_(30)[:24])),
    "slice_scatter": (CUBE, lambda x: (x.slice_scatter(x[..., :2], 2, 1, None, 2), x.select_scatter(x[:, 0], 1, -1))),
    "diagonal_scatter": (CUBE, lambda x: x.diagonal_scatter(x[:, 0, :3], 1, 1, 2)),
    "as_strided_scatter": (CUBE, lambda x: x.as_strided_scatter(x[:, 0, :2], (2, 2), (1, 7), 2)),
    "rank 0": ((), lambda x: (x.flatten(), x.squeeze(0), x.unsqueeze(-1), x.t(), x.transpose(0, -1), x.permute(()))),
    "rank 0 again": ((), lambda x: (x.expand(2), x.unfold(0, 1, 1), x.view(1)[0], x.movedim(0, 0), x.clone().fill_(1))),
    "empty": (EMPTY, lambda x: (x.flatten(1), x.unflatten(2, (-1, 1)), x.mT.reshape(0), x.unbind(0), x.chunk(2, 1))),
    "empty again": (EMPTY, lambda x: (x.split(2, 1), x.diagonal(), x.unfold(2, 2, 1), x.double(), x.fill_(1))),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name):
    shape, function = CASES[name]
    check_dtypes(function, shape, FEW)


def test_complex_numbers_share_storage_with_their_parts():
    def function(x):
        pairs = x.clone()
        numbers = torch.view_as_complex(pairs)
        torch.view_as_real(numbers.T)[0].zero_()
        return pairs, numbers, torch.view_as_real(numbers[1, 1])

    check(function, distinct((2, 3, 2)))


@pytest.mark.parametrize("source", [torch.float64, *DTYPES], ids=str)
def test_conversions(source):
    # The last two lie just above a tie of float16 and of bfloat16, which a stop at float32 turns into the tie itself.
    values = torch.tensor([0, -0.7, 2.5, -3.9, 100.1, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40], dtype=torch.float64)
    targets = (*DTYPES, torch.uint8, torch.int8, torch.complex64, torch.float8_e5m2)
    check(lambda x: [x.clone().to(dtype) for dtype in targets], values.to(source))


def test_conversions_of_large_values():
    x = torch.tensor([1e9, -470, float("inf"), float("nan")])
    check(lambda x: [x.to(dtype) for dtype in (torch.float16, torch.bool, torch.float8_e4m3fn)], x)


def test_a_number_that_overflows_is_an_error_unless_it_stands_alone():
    check(lambda x: x.new_full((), -1e9), distinct((2,), torch.float16))
    with pytest.raises(irrun.IrrunError, match="cannot be converted to float16 without overflow"):
        run(lambda x: x.masked_fill(x > 0, -1e9), distinct((2,), torch.float16))


def test_view_refuses_strides_that_need_a_copy():
    program = irrun.load(Function(lambda x: x.view(6)), (distinct((2, 3)),))
    with pytest.raises(irrun.IrrunError, match=r"strides \(1, 2\) has no view of shape \(6,\)"):
        irrun.run(program, (distinct((3, 2)).T,))


def test_as_strided_cannot_leave_the_storage():
    program = irrun.load(Function(lambda x: x.as_strided((4,), (2,))), (distinct((8,))[:4],))
    with pytest.raises(irrun.IrrunError, match="outside the storage"):
        irrun.run(program, (distinct((4,)),))


def test_sizes_that_depend_on_data_keep_the_order_of_their_axes():
    check(lambda x: (x.nonzero().T.view(-1), (x[x[:, 0] > -5].T + 1).T.view(-1)), distinct((4, 3)))
