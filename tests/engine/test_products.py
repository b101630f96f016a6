from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import fft, linalg

from engine.differential import run
from engine.layers import FLOATS, WIDE, assert_agrees, aten, table

NAN = torch.full((2, 4), torch.nan)


def einsum(equation, *shapes):
    return partial(torch.einsum, equation), *shapes


@table({
    "matmul of a batch and a matrix": (torch.matmul, (2, 3, 4), (4, 5)),
    "matmul broadcasts": (torch.matmul, (2, 1, 3, 4), (5, 4, 2)),
    "matmul of a vector and a batch": (torch.matmul, (4,), (2, 4, 3)),
    "matmul over nothing": (torch.matmul, (2, 3, 0), (0, 5)),
    "mm with gaps": (lambda a, b: torch.mm(a[::2, ::2], b.t()), (5, 6), (4, 3)),
    "dot": (torch.dot, (7,), (7,)),
    "vdot": (torch.vdot, (7,), (7,)),
    "addmm": (partial(torch.addmm, beta=2, alpha=-3), (4,), (2, 3), (3, 4)),
    "addmv": (partial(torch.addmv, alpha=2), (2,), (2, 3), (3,)),
    "baddbmm": (partial(torch.baddbmm, beta=3), (1, 4), (2, 3, 5), (2, 5, 4)),
    "addbmm": (torch.addbmm, (3, 4), (2, 3, 5), (2, 5, 4)),
    "addr": (partial(torch.addr, alpha=2), (2, 3), (2,), (3,)),
    "linear": (F.linear, (2, 3, 4), (5, 4), (5,)),
    "linear with a vector weight": (F.linear, (3, 4), (4,)),
    "kron": (torch.kron, (2, 3), (2,)),
    "cross": (linalg.cross, (2, 3), (1, 3)),
    "tensordot broadcasts": (partial(torch.tensordot, dims=([1, 0], [0, 2])), (2, 3, 4), (1, 5, 2)),
    "einsum": einsum("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
    "einsum sums an ellipsis": einsum("...i,...j->ij", (2, 3, 4), (3, 5)),
    "einsum sorts an implicit output": einsum("b...a, aC", (2, 3, 4), (4, 5)),
    "einsum broadcasts a label": einsum("ij,jk,k", (2, 1), (3, 4), (4,)),
    "einsum of a diagonal": einsum("iij->ji", (3, 3, 2)),
})  # fmt: skip
def test_products(row):
    assert_agrees(*row, dtypes=(*FLOATS, torch.int64))


@table({
    "bilinear": (F.bilinear, (2, 3, 4), (2, 3, 5), (6, 4, 5), (6,)),
    "a zero beta ignores NaN": (partial(torch.addmm, beta=0), NAN, (2, 3), (3, 4)),
    "addmm in place": (lambda c, a, b: c.addmm_(a, b, beta=0.5), (2, 4), (2, 3), (3, 4)),
    "a write through the view that einsum gives": (lambda x: torch.einsum("ij->ji", x).add_(1), (2, 3)),
    "pairwise distance": (partial(F.pairwise_distance, p=3, keepdim=True), (4, 3), (3,)),
    "cosine similarity with zeros": (F.cosine_similarity, (2, 3), torch.zeros(2, 1)),
})  # fmt: skip
def test_float_products(row):
    assert_agrees(*row)


def test_vecdot_conjugates_its_first_operand():
    assert_agrees(partial(linalg.vecdot, dim=0), (3, 2), (3, 1), dtypes=(*FLOATS, torch.complex64))


def test_narrow_products_accumulate_in_float32():
    ones = torch.ones(4096, dtype=torch.bfloat16)
    assert run(torch.dot, ones, ones).outputs[0] == 4096


def test_products_of_bytes():
    assert_agrees(torch._int_mm, (17, 16), (16, 8), dtypes=[torch.int8])
    assert_agrees(*einsum("ij->i", (2, 3)), dtypes=[torch.int8])


@pytest.mark.parametrize("p", [0, 1, 2, 0.5, torch.inf])
def test_distances(p):
    assert_agrees(lambda a, b: (torch.cdist(a, b, p), F.pdist(b, p)), (2, 3, 4), (5, 4), dtypes=WIDE)


@table({
    "fft padded": (partial(fft.fft, n=9, dim=0, norm="ortho"), (6, 3)),
    "ifftn cut": (partial(fft.ifftn, s=(2, -1)), (3, 4, 5)),
    "irfft of an odd length": (partial(fft.irfft, n=7, norm="forward"), (2, 4)),
    "irfft2": (fft.irfft2, (3, 4, 5)),
    "hfft": (fft.hfft, (2, 5)),
    "hfftn": (partial(fft.hfftn, dim=(2, 0), norm="ortho"), (3, 4, 5)),
    "shifts": (lambda x: (fft.fftshift(x), fft.ifftshift(x, 1)), (3, 5)),
    "stft": (lambda x, w: torch.stft(x, 8, 3, 5, w, normalized=True, return_complex=True), (2, 30), (5,)),
})  # fmt: skip
def test_fourier_transforms(row):
    assert_agrees(*row, dtypes=(torch.float32, torch.complex128))


def test_transforms_of_real_signals():
    assert_agrees(lambda x: (fft.rfft2(x), fft.ihfftn(x, (4, 3))), (3, 5), dtypes=(*WIDE, torch.int64))


@pytest.mark.parametrize("scaling", range(3))
def test_native_transforms(scaling):
    def transforms(x):
        half, full = (aten._fft_r2c(x, [0, 2], scaling, onesided) for onesided in (True, False))
        return half, full, aten._fft_c2r(half, [0, 2], scaling, 5), aten._fft_c2c(full, [1], scaling, False)

    assert_agrees(transforms, (3, 4, 5), dtypes=WIDE)


# Dominated by their diagonals, so well conditioned and positive definite, and not symmetric, so triangles differ.
SQUARE = torch.randn(2, 4, 4, generator=torch.Generator().manual_seed(0)) + 6 * torch.eye(4)
SINGULAR = torch.tensor([[1.0, 2.0, 0.0], [2.0, 4.0, 0.0], [0.0, 0.0, 3.0]])


@table({
    "det": (lambda a: (linalg.det(a), linalg.slogdet(a), torch.logdet(a)), SQUARE),
    "det of a singular matrix": (lambda a: (linalg.det(a), linalg.slogdet(a)), SINGULAR),
    "inv": (lambda a: (linalg.inv(a), linalg.inv_ex(a), linalg.matrix_power(a, -2)), SQUARE),
    "solve for a batch of vectors": (linalg.solve, SQUARE, (2, 4)),
    "solve on the right": (partial(linalg.solve_ex, left=False), SQUARE, (3, 4)),
    "lower triangular": (partial(linalg.solve_triangular, upper=False, unitriangular=True), (3, 3), (2, 3, 2)),
    "triangular on the right": (partial(linalg.solve_triangular, upper=True, left=False), SQUARE, (3, 4)),
    "triangular transposed": (partial(torch.triangular_solve, transpose=True), (2, 4, 3), SQUARE[0]),
    "cholesky": (lambda a: (linalg.cholesky(a), linalg.cholesky_ex(a, upper=True)), SQUARE),
    "cholesky solve": (lambda a, b: (torch.cholesky_solve(b, a), torch.cholesky_inverse(a, True)), SQUARE, (4, 2)),
    "spectra": (lambda a: (linalg.svdvals(a), linalg.eigvalsh(a), linalg.eigvalsh(a, "U")), SQUARE),
    "pinv": (linalg.pinv, (2, 5, 3)),
    "pinv drops small values": (lambda a: (linalg.pinv(a, atol=4.0), linalg.pinv(a, 1e-3, True)), SINGULAR),
    "rank": (lambda a: (linalg.matrix_rank(a), linalg.matrix_rank(a, 4.0, True)), SINGULAR),
    "matrix exp": (linalg.matrix_exp, (3, 4, 4)),
    "householder product": (linalg.householder_product, (2, 4, 3), (2, 2)),
})  # fmt: skip
def test_linear_algebra(row):
    assert_agrees(*row, dtypes=(torch.float32, torch.complex128))


def test_a_failed_factorization_is_left_to_torch():
    trace = run(lambda a: linalg.cholesky_ex(a).info, -torch.eye(2))
    assert trace.to_frame().delegated.all()
    np.testing.assert_array_equal(trace.outputs[0], 1)
