"""Joining, padding, indexing, scattering and sorting against eager. None of it rounds, so results must be equal."""

import pytest
import torch
import torch.nn.functional as F

import irrun
from engine.differential import Function, run
from engine.movement import DTYPES, NUMBERS, assert_equal, check, check_dtypes, distinct

aten, t = torch.ops.aten, torch.tensor
CUBE, IMAGE, EMPTY = (2, 3, 4), (1, 4, 4, 6), (2, 0, 3)
ROWS, GRID, NONE = t([2, 0, 2]), t([[[2, 0, 2], [1, 1, 0]]]), t([], dtype=torch.int64)
MASK = t([[True, False, True], [False, False, True]])
NAN, INF = float("nan"), float("inf")
REDUCTIONS = [(name, keep) for name in ("prod", "mean", "amax", "amin") for keep in (True, False)]


def flat(results):
    """For ops whose strides in eager are not those that export declares, which the engine follows."""
    return [result.flatten() for result in results]


ANY_DTYPE = {
    "cat": (CUBE, lambda x: (torch.cat([x, x[:, :1]], -2), torch.cat([x]), torch.cat([t([]), x], 2))),
    "stack": (CUBE, lambda x: (torch.stack([x, x.int()], -1), torch.stack([x[0, 0, 0], t(1.5).double()]))),
    "stacks": ((3,), lambda x: [f([x, x]) for f in (torch.hstack, torch.vstack, torch.dstack, torch.column_stack)]),
    "blocks": ((2, 3), lambda x: (torch.block_diag(x, x[0], x[0, 0]), torch.cartesian_prod(x[0], x[:, 0]))),
    "repeat": ((2, 3), lambda x: (x.repeat(2, 1, 2), x.repeat(1, 1), x.tile(2), x.repeat(0, 2))),
    "repeat_interleave": ((2, 3), lambda x: (x.repeat_interleave(2), x.repeat_interleave(ROWS, -1))),
    "flip and roll": (CUBE, lambda x: (x.flip(0, -1), x.rot90(3, (2, 1)), x.roll(5), x.roll((1, -1), (2, 2)))),
    "triangles": (CUBE, lambda x: (x.tril(), x.triu(1), x.tril(-1), x.triu(-(2**62)))),
    "diag": ((2, 3), lambda x: (x.diag(1), x[0].diag(-1), x.diagflat(), x.diag_embed(1, 2, 0), x.diag_embed(-1))),
    "shuffles": (IMAGE, lambda x: (F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2))),
    "constant pad": (CUBE, lambda x: (F.pad(x, (1, -2, -1, 2), value=1), F.pad(x, (0, 0)), F.pad(x, (-4, 1)))),
    "circular pad": (CUBE, lambda x: (F.pad(x, (4, 1), "circular"), F.pad(x, (2, -1), "circular"))),
    "index": (CUBE, lambda x: (x[:, ROWS - 3], x[ROWS // 2, :, ROWS], x[:, ROWS[:, None], ROWS], x[:, NONE])),
    "index by mask": (CUBE, lambda x: (x[MASK], x[MASK, 1:], x.masked_select(MASK[..., None]))),
    "index_select": (CUBE, lambda x: (x.index_select(1, ROWS), x.index_select(-1, t(1)), x.index_select(0, NONE))),
    "gather": (CUBE, lambda x: (x.gather(1, GRID), x.take(-GRID), x.take_along_dim(-ROWS.view(1, 1, 3), 2))),
    "embedding": ((3, 2), lambda x: (F.embedding(GRID, x), F.embedding(t(1), x), F.embedding(NONE, x))),
    "nonzero": (CUBE, lambda x: (x.nonzero(), x.nonzero_static(size=25), x[0, 0, 0].nonzero())),
    "masked_fill": (
        (2, 3),
        lambda x: (x.masked_fill(MASK, 2.7), x.masked_fill(MASK[0], t(1)), x.masked_fill_(MASK, 0)),
    ),
    "masked_scatter": ((2, 3), lambda x: (x.masked_scatter(MASK, x.T), x.masked_scatter(MASK[0], x))),
    "index_put": (CUBE, lambda x: (x.index_put((MASK,), x[0, 0]), aten.index_put(x, [None, ROWS], x[:1]))),
    "accumulate": (CUBE, lambda x: (x.index_put((ROWS // 2, ROWS), x[0, 0], True), x.put(ROWS, x[0, :, 0], True))),
    "index_add": (CUBE, lambda x: (x.index_add(1, ROWS, x), x.index_copy(1, ROWS, x), x.index_fill(2, -ROWS, 1))),
    "scatter": (CUBE, lambda x: (x.scatter(1, GRID, x), x.scatter(2, GRID, 1), x.scatter_add(-1, GRID, x))),
    "in place": (CUBE, lambda x: x.mT[1:].scatter_(2, GRID, x[:1].clone()).index_fill_(1, ROWS, 0).tril_()),
    "sort": (CUBE, lambda x: (x.sort(1), x.sort(stable=True, descending=True), x.argsort(0), x.msort())),
    "rank 0": ((), lambda x: (x.gather(0, t(0)), x.scatter(0, t(0), 1), x.index_select(0, t([0])), x.sort())),
    "rank 0 again": ((), lambda x: (x.flip(0), x.roll(1), x.repeat(2), x.index_add(0, t([0]), x), x.take(t([0, -1])))),
    "empty": (EMPTY, lambda x: (torch.cat([x, x], 1), x.roll(1, 1), F.pad(x, (0, 0, 1, 1)), x.sort(1), x.tril())),
    "empty again": (EMPTY, lambda x: (x.nonzero(), x[:, NONE], x.scatter(1, GRID[:, :0], 1), x.index_add(2, ROWS, x))),
}
NUMERIC = {
    "reflection pad": (IMAGE, lambda x: (F.pad(x, (5, -3, -1, 2), "reflect"), F.pad(x, (1, 2, 0, 3, 2, 0), "reflect"))),
    "replication pad": (IMAGE, lambda x: (F.pad(x, (7, -3, -1, 2), "replicate"), F.pad(x[0], (0, 2), "replicate"))),
    "alpha": (CUBE, lambda x: x.index_add(1, ROWS, x, alpha=-2)),
    "scatter_reduce": (
        CUBE,
        lambda x: [x.scatter_reduce(2, GRID, x, how, include_self=s) for how, s in REDUCTIONS[2:]],
    ),
    "index_reduce": ((2, 3), lambda x: [x.index_reduce(1, ROWS, x, how, include_self=s) for how, s in REDUCTIONS]),
    "topk": (CUBE, lambda x: (x.topk(2), x.topk(3, 1, False), x.topk(0), x.kthvalue(2, 1), x.kthvalue(1, 0, True))),
    "topk of rank 0": ((), lambda x: (x.topk(1), x.kthvalue(1))),
    "unique": (CUBE, lambda x: [flat((x // 9).unique(True, True, True, dim)) for dim in (None, 2)]),
    "consecutive": ((3, 4), lambda x: [flat((x // 9).unique_consecutive(True, True, dim)) for dim in (None, 1)]),
    "searchsorted": ((2, 5), lambda x: [torch.searchsorted(x.sort()[0], x, side=side) for side in ("left", "right")]),
    "sorter": ((7,), lambda x: torch.searchsorted(x, 0.5, sorter=x.argsort(), out_int32=True)),
    "bucketize": (CUBE, lambda x: (torch.bucketize(x, ROWS[1:]), torch.bucketize(x, NONE, right=True))),
    "isin": (CUBE, lambda x: (torch.isin(x, ROWS), torch.isin(x, 2, invert=True), torch.isin(2, x))),
}


@pytest.mark.parametrize("name", ANY_DTYPE)
def test_moves_any_dtype(name):
    shape, function = ANY_DTYPE[name]
    check_dtypes(function, shape, DTYPES[1:])


@pytest.mark.parametrize("name", NUMERIC)
def test_moves_numbers(name):
    shape, function = NUMERIC[name]
    check_dtypes(function, shape, NUMBERS)


def test_sorting_is_stable_and_puts_nan_last():
    x = t([1, NAN, -0.0, 1, -INF, NAN, 0, INF] * 5)
    check(lambda x: (x.sort(stable=True), x.sort(stable=True, descending=True), x[:3].topk(2), x.unique()), x)
    check(lambda x: x.sort(descending=True), t([0, -(2**63), 2**63 - 1, 0]))


def test_searching_with_nan():
    check(lambda x: [torch.searchsorted(x, x, right=right) for right in (False, True)], t([-INF, 1, 1, 2, INF, NAN]))


def test_a_choice_among_equal_elements_is_left_to_torch():
    x = t([3.0, 1, 2, 2, 2, 0, 2, 2])
    check(lambda x: (x.topk(1), x.repeat(2).sort(), x.repeat(3).sort(stable=True)), x)
    check(lambda x: x.repeat(3).argsort(), x, how="delegated")
    check(lambda x: x.topk(2), x, how="delegated")
    check(lambda x: x.kthvalue(4), x, how="delegated")


def test_extremes_keep_nan():
    x = t([1.0, NAN, 3])
    check(lambda x: [x.scatter_reduce(0, t([0, 0, 2]), x, how, include_self=False) for how in ("amax", "amin")], x)


def test_counting():
    x = distinct((20,))
    check(lambda x: (x.histc(7), x.histc(4, -2, 6), x[:1].histc(4), F.one_hot(GRID, 4)), x)
    check(
        lambda x: (ROWS.bincount(), ROWS.bincount(x[:3], 5), ROWS.bincount(x[:3].half()), ROWS.repeat_interleave(2)), x
    )


def test_gradient_of_an_embedding():
    check(lambda grad: aten.embedding_dense_backward(grad, GRID, 4, 1, True), distinct((1, 2, 3, 2)))


def test_embedding_with_a_largest_norm():
    def function(table):
        return F.embedding(ROWS, table, max_norm=2.0), table

    table = t([[1.0, 1], [6, 8], [3, 4]])
    for ours, theirs in zip(run(function, table).outputs, function(table), strict=True):
        torch.testing.assert_close(torch.from_numpy(ours), theirs)


def test_narrow_floats_accumulate_in_float32():
    ones = torch.ones(1024, dtype=torch.bfloat16)
    trace = run(lambda x: x[:1].index_add(0, torch.zeros(1024, dtype=torch.int64), x, alpha=2), ones)
    assert_equal(trace.outputs[0], t([2049]).bfloat16())


# Each takes three elements and an index, and says whether a negative index counts from the end.
INDEXED = {
    "index": (lambda x, i: x[i], True),
    "index_put": (lambda x, i: x.index_put((i,), x[:1]), True),
    "index_fill": (lambda x, i: x.index_fill(0, i, 7), True),
    "take": (lambda x, i: x.take(i), True),
    "put": (lambda x, i: x.put(i, x[:1]), True),
    "index_select": (lambda x, i: x.index_select(0, i), False),
    "index_add": (lambda x, i: x.index_add(0, i, x[:1]), False),
    "index_copy": (lambda x, i: x.index_copy(0, i, x[:1]), False),
    "gather": (lambda x, i: x.gather(0, i), False),
    "scatter": (lambda x, i: x.scatter(0, i, x), False),
    "embedding": (lambda x, i: F.embedding(i, x[:, None]), False),
    "one_hot": (lambda x, i: F.one_hot(i, 3), False),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_is_refused_exactly_when_eager_refuses_it(name):
    function, from_end = INDEXED[name]
    x = distinct((3,))
    program = irrun.load(Function(function), (x, t([0])))
    for index in (-4, -3, -1, 2, 3):
        if (-3 if from_end else 0) <= index < 3:
            assert_equal(irrun.run(program, (x, t([index]))).outputs[0], function(x, t([index])))
            continue
        with pytest.raises((IndexError, RuntimeError)):
            function(x, t([index]))
        with pytest.raises(irrun.IrrunError, match=rf"Index {index} is out of bounds for dimension \d with size 3"):
            irrun.run(program, (x, t([index])))


def test_masked_scatter_needs_enough_elements():
    with pytest.raises(irrun.IrrunError, match="selects 3 elements, but the source has only 1"):
        run(lambda x: x.masked_scatter(MASK, x[0, :1]), distinct((2, 3)))
