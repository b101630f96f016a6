"""Each rewrite of an ONNX op gives what the op does: by irrun's kernels, and by ONNX Runtime's."""

from functools import lru_cache

import onnx
import pytest

from irrun._dialects import rewrites
from rewrites.onnx_ops import Sample, difference, on_onnxruntime, proto, run
from rewrites.onnx_samplers import RELATIVE, SAMPLERS

GENERIC = rewrites.rewrites_of("onnx.Unheard")
EVERY = [each for each in rewrites._REWRITES if ".onnx.rewrites." in each.function.__module__]
GENERIC += [each for each in EVERY if each.function.__module__.endswith(".generic") and each not in GENERIC]
PAIRS = [(op, each) for each in EVERY if each not in GENERIC for op in each.ops]
MOST_DRAWS = 120
NEWEST_ON_ONNXRUNTIME = 23

each_pair = pytest.mark.parametrize(
    ("op", "rewrite"), [pytest.param(op, each, id=f"{op}-{each.function.__name__}") for op, each in PAIRS]
)
each_generic = pytest.mark.parametrize("rewrite", GENERIC, ids=lambda each: each.function.__name__)


@lru_cache(maxsize=2048)
def sample_of(op, seed, special):
    return Sample(op, SAMPLERS[op], seed, special=special)


def is_right(op, rewrite, seed):
    """Whether the rewrite applies to that sample. An exact one gets special values in half of them."""
    sample = sample_of(op, seed, seed % 4 in (1, 2) and not (rewrite.caveat or rewrite.lossy))
    if (program := sample.rewritten(rewrite)) is None:
        return False
    assert not program.problems, sample
    for feeds, expected in zip(sample.feeds, sample.expected, strict=True):
        relative = op in RELATIVE and not rewrite.lossy
        wrong = difference(run(program, feeds), expected, lossy=rewrite.lossy, relative=relative)
        assert not wrong, f"{wrong}, for {sample}"
    return True


def is_right_on_onnxruntime(op, rewrite, seed):
    """Whether it runs both. A call on which the two oracles differ is left out."""
    sample = sample_of(op, seed, False)
    if (program := sample.rewritten(rewrite)) is None:
        return False
    onnx.checker.check_model(model := proto(program), full_check=True)
    for each in model.opset_import:  # The basic ops that stand for a newer op are as they were.
        each.version = min(each.version, NEWEST_ON_ONNXRUNTIME)
    feeds, expected = sample.feeds[-1], sample.expected[-1]
    found, theirs = on_onnxruntime(model, feeds), on_onnxruntime(sample.model, feeds)
    if found is None or (theirs is not None and difference(theirs, expected)):
        return False
    wrong = difference(found, expected, lossy=rewrite.lossy)
    assert not wrong, f"{wrong}, for {sample}"
    return True


def check(test, op, rewrite, count, start=0):
    applied = 0
    for seed in range(start, start + MOST_DRAWS):
        if (applied := applied + test(op, rewrite, seed)) == count:
            return
    assert applied, "it applies to no sample"


def ops_of(rewrite):
    return [op for op in SAMPLERS if rewrite in rewrites.rewrites_of(op)]


def test_no_rewrite_goes_untested():
    assert PAIRS and {op for op, _ in PAIRS} <= set(SAMPLERS)
    assert all(map(ops_of, GENERIC))


@each_pair
def test_values(op, rewrite):
    check(is_right, op, rewrite, 2, start=1)


@pytest.mark.full
@each_pair
def test_more_values(op, rewrite):
    check(is_right, op, rewrite, 12, start=3)


@pytest.mark.full
@each_pair
def test_on_onnxruntime(op, rewrite):
    check(is_right_on_onnxruntime, op, rewrite, 2)


@pytest.mark.slow
@each_generic
def test_generic(rewrite):
    assert sum(is_right(op, rewrite, 1 + at % 2) for at, op in enumerate(ops_of(rewrite)))


@pytest.mark.full
@each_generic
def test_generic_on_more_values(rewrite):
    assert sum(is_right(op, rewrite, seed) for op in ops_of(rewrite) for seed in range(3, 7))
