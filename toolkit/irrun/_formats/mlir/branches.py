"""A function of several blocks, as nested regions: each block belongs to the branch of the block that dominates it.

So a value is in scope wherever it may be used, as in any other region, and a loop is a jump back to an outer block.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .tree import Block, Op

BRANCHES = ("cf.br", "cf.cond_br")


def owned(blocks: Sequence[Block], is_return: Callable[[str], Any], room: int) -> dict[Block, list[Block]] | None:
    """For each block, those that it immediately dominates.

    None for a single block, and unless all are reached, end in a plain branch or a return, and nest within `room`.
    """
    by_label = {block.label: block for block in blocks}
    if len(blocks) < 2 or len(by_label) < len(blocks) or not all(block.ops for block in blocks):
        return None
    following: dict[Block, list[Block]] = {}
    for block in blocks:
        last = block.ops[-1]
        labels = _successors(last)
        is_known = labels and set(labels) <= by_label.keys() if last.name in BRANCHES else is_return(last.name)
        if not is_known or last.regions or last.results:
            return None
        following[block] = [by_label[label] for label in labels]
    parents = _dominators(blocks[0], following)
    ending = first_return(blocks)
    if len(parents) < len(blocks) or ending is None or len(ending.operand_types or ()) != len(ending.operands):
        return None
    found: dict[Block, list[Block]] = {block: [] for block in blocks}
    depths = {blocks[0]: 0}
    for block, parent in list(parents.items())[1:]:
        depths[block] = depths[parent] + 1
    for block in blocks[1:]:
        found[parents[block]].append(block)
    return found if max(depths.values()) < room else None


def first_return(blocks: Sequence[Block]) -> Op | None:
    return next((block.ops[-1] for block in blocks if block.ops[-1].name not in BRANCHES), None)


def _successors(op: Op) -> Sequence[str]:
    return op.successors or [label for label, _ in op.get("successors", ())]


def _dominators(entry: Block, following: dict[Block, list[Block]]) -> dict[Block, Block]:
    """Each block that is reached, after its immediate dominator and with it; by Cooper, Harvey and Kennedy's method."""
    order, seen, stack = [], {entry}, [(entry, iter(following[entry]))]
    while stack:
        if (block := next((each for each in stack[-1][1] if each not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(block)
            stack.append((block, iter(following[block])))
    rank = {block: index for index, block in enumerate(order)}
    before: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order:
        for each in following[block]:
            before[each].append(block)
    parents, has_changed = {entry: entry}, True
    while has_changed:
        has_changed = False
        for block in reversed(order[:-1]):
            common, *others = (each for each in before[block] if each in parents)
            for other in others:
                while common is not other:
                    common, other = (parents[common], other) if rank[common] < rank[other] else (common, parents[other])
            has_changed |= parents.get(block) is not common
            parents[block] = common
    return parents
