"""Any op that only moves data, as a gather. The op itself says where each element goes, when run on their numbers."""

from __future__ import annotations

import concurrent.futures
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ...rewrites import rewrite

MOST_GATHERED = 2**22  # The indices are a constant of the model.

_MOVES = """
    stack.default hstack.default vstack.default dstack.default
    split.Tensor split_with_sizes.default chunk.default unbind.int narrow.default
    permute.default transpose.int t.default movedim.int movedim.intlist
    pixel_shuffle.default pixel_unshuffle.default repeat.default tile.default fliplr.default flipud.default
    tril.default triu.default diag_embed.default diagflat.default diagonal_scatter.default block_diag.default
""".split()  # noqa: SIM905


def read_sources(op: Any, shapes: Sequence[Sequence[int]], is_list: bool, settings: Sequence[Any]) -> Any:
    """For each result its shape, and the number of the element at each place, from 1; 0 is a zero that the op made."""
    operands, first = [], 1
    for shape in shapes:
        operands.append(torch.arange(first, first + math.prod(shape)).reshape(shape))
        first += math.prod(shape)
    results = op(operands, *settings) if is_list else op(*operands, *settings)
    is_single = isinstance(results, torch.Tensor)
    results = [results] if is_single else results
    if sum(result.numel() for result in results) > MOST_GATHERED:
        return None
    return is_single, [(list(result.shape), result.flatten().tolist()) for result in results]


@torch.compiler.assume_constant_result
def read_sources_untraced(*args: Any) -> Any:
    """`read_sources` in a thread of its own, which no tracer follows."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(read_sources, *args).result()


def fixed_sizes(value: Any) -> Any:
    """Sizes as plain integers, which holds a traced model to them."""
    if isinstance(value, (list, tuple)):
        return [fixed_sizes(each) for each in value]
    return operator.index(value)


@rewrite("written as a gather with constant indices", *(f"aten.{name}" for name in _MOVES), one_shape=True)
def move_by_gather(op: Any, *args: Any) -> Any:
    is_list = isinstance(args[0], (list, tuple))
    operands = args[0] if is_list else [each for each in args if isinstance(each, torch.Tensor)]
    settings = args[1:] if is_list else args[len(operands) :]
    if len({each.dtype for each in operands}) != 1 or sum(each.numel() for each in operands) > MOST_GATHERED:
        return NotImplemented
    found = read_sources_untraced(op, fixed_sizes([each.shape for each in operands]), is_list, fixed_sizes(settings))
    if found is None:
        return NotImplemented
    is_single, sources = found
    elements = torch.cat([operands[0].new_zeros(1), *(each.flatten() for each in operands)])
    results = []
    for shape, numbers in sources:
        index = torch.tensor(numbers, dtype=torch.int32, device=elements.device)
        results.append(elements.index_select(0, index).reshape(shape))
    return results[0] if is_single else results
