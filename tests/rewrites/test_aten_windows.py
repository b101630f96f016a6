"""The rewrites of PyTorch's ops on windows and images, and of those that move data."""

import pytest

from rewrites import aten
from rewrites.windows import SAMPLERS

MODULES = (
    "convolution",
    "folding",
    "gathering",
    "grid_sampling",
    "padding",
    "pooling",
    "rearranging",
    "resizing",
    "slicing",
)
each_rewrite = pytest.mark.parametrize(("op", "rewrite", "sampler"), aten.pairs(SAMPLERS))


def test_every_op_has_a_sampler():
    assert aten.declared_ops(*MODULES) == set(SAMPLERS)


@each_rewrite
def test_values(op, rewrite, sampler):
    aten.check_values(op, rewrite, sampler)


@each_rewrite
def test_gradient(op, rewrite, sampler):
    aten.check_gradient(op, rewrite, sampler)


@pytest.mark.full
@each_rewrite
def test_export(op, rewrite, sampler):
    aten.check_export(op, rewrite, sampler)


@pytest.mark.full
@each_rewrite
def test_dynamo(op, rewrite, sampler):
    aten.check_export(op, rewrite, sampler, strict=True)
