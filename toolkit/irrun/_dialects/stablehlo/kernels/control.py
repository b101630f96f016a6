"""Control flow, tuples and tokens, and the ops that only annotate or cannot run here."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...._support.errors import IrrunError
from ...._support.limits import MAX_ITERATIONS
from ...maths.indices import along
from ...registry import Array, Namespace, kernel
from ...shards import DEVICES, Shards, on_device, running_on
from .constraints import Ints, as_ints, element_type, require, require_axes, require_lengths, require_same

if TYPE_CHECKING:
    from ..bodies import Body


@kernel("stablehlo.while", widen=False)
def while_loop(xp: Namespace, *operands: Any, regions: Sequence[Body]) -> list[Any]:
    require_lengths(2, regions=regions)
    (cond, body), values = regions, list(operands)
    for _ in range(MAX_ITERATIONS + 1):
        tests = cond(*values)
        if len(tests) == 1 and isinstance(tests[0], Shards):  # Some devices may go on without the others.
            verdicts = _by_choice(tests[0], _truth)
            if len(verdicts) > 1:
                leave, go_on = lambda: values, lambda: while_loop(xp, *body(*values), regions=regions)  # noqa: B023
                return _branched(tests[0], _truth, [leave, go_on])
            (goes_on,) = verdicts
        else:
            goes_on = _truth(*tests)
        if not goes_on:
            return values
        values = body(*values)
    raise IrrunError(f"The loop has not ended after {MAX_ITERATIONS:,} iterations.")


@kernel("stablehlo.if", widen=False)
def if_else(xp: Namespace, pred: Array, *, regions: Sequence[Body]) -> list[Any]:
    require_lengths(2, regions=regions)
    return _branched(pred, _truth, regions[::-1])


def _truth(*values: Array) -> bool:
    require([(each.shape, each.dtype.kind) for each in values] == [((), "b")], "The condition must be one scalar i1.")
    return bool(values[0])


@kernel("stablehlo.case", widen=False)
def case(xp: Namespace, index: Array, *, regions: Sequence[Body]) -> list[Any]:
    require(regions, "It has no branches.")
    return _branched(index, lambda own: at if 0 <= (at := as_ints(own, 0)) < len(regions) else -1, regions)


def _branched(selector: Any, choose: Callable[[Array], int], branches: Sequence[Callable[[], list[Any]]]) -> list[Any]:
    """The results of the chosen branch. Where devices choose differently, each branch runs on those that chose it."""
    devices = DEVICES.get()
    if devices is None or not isinstance(selector, Shards):
        return branches[choose(selector)]()
    rows: dict[int, list[Any]] = {}
    for choice, team in _by_choice(selector, choose).items():
        with running_on(devices.only(team)):
            results = branches[choice]()
        rows.update((device, [on_device(each, device) for each in results]) for device in team)
    return [devices.gathered(dict(zip(rows, column, strict=True))) for column in zip(*rows.values(), strict=True)]


def _by_choice(selector: Shards, choose: Callable[[Array], int]) -> dict[int, list[int]]:
    devices, teams = DEVICES.get(), dict[int, list[int]]()
    for device in devices.active if devices else ():
        teams.setdefault(choose(selector[device]), []).append(device)
    return teams


@kernel("stablehlo.composite", "sdy.named_computation", widen=False)
def composite(xp: Namespace, *inputs: Any, regions: Sequence[Body]) -> list[Any]:
    require(regions, "The function that it decomposes into is not in the program.")
    return regions[-1](*inputs)


@kernel("stablehlo.async_start", widen=False)
def async_start(xp: Namespace, *operands: Any, regions: Sequence[Body]) -> list[Any]:
    """A future is its value. The region may capture the operands rather than take them."""
    require_lengths(1, regions=regions)
    return regions[0](*operands) if regions[0].function.inputs else regions[0]()


@kernel("stablehlo.map", widen=False)
def map_elements(xp: Namespace, *inputs: Array, dimensions: Ints = (), regions: Sequence[Body]) -> list[Array]:
    require_same("The operands' shapes", [each.shape for each in inputs])
    require(list(dimensions) == list(range(inputs[0].ndim)), "dimensions must list every axis, in order.")
    return regions[0].each(*inputs)


@kernel("chlo.scan", "stablehlo.scan", widen=False)
def scan(
    xp: Namespace,
    *operands: Array,
    dimension: int,
    scan_dim_size: int | None = None,
    is_reverse: bool = False,
    regions: Sequence[Body],
    result_types: Sequence[Any],
) -> list[Array]:
    (body,) = regions
    require_lengths(len(body.function.inputs), operands=operands)
    # The region sees an input without the scanned axis, and a carry as it is.
    ranks = [len(getattr(value.type, "shape", ())) for value in body.function.inputs]
    count = sum(operand.ndim > rank for operand, rank in zip(operands, ranks, strict=True))
    inputs, carries = operands[:count], list(operands[count:])
    for each in inputs:
        require_axes("dimension", [dimension], each.ndim)
    lengths = [each.shape[dimension] for each in inputs] + ([] if scan_dim_size is None else [scan_dim_size])
    require(lengths, "Nothing says how long the scan is.")
    require_same("The scanned sizes", lengths)
    require(lengths[0] <= MAX_ITERATIONS, f"The scan has more than {MAX_ITERATIONS:,} iterations.")
    stacked, order = len(result_types) - len(carries), -1 if is_reverse else 1
    if not lengths[0]:
        shapes = [[n if isinstance(n, int) else 0 for n in each.shape] for each in result_types[:stacked]]
        return [*map(xp.empty, shapes, map(element_type, result_types)), *carries]
    rows = []
    for position in range(lengths[0])[::order]:
        results = body(*(each[along(dimension, position)] for each in inputs), *carries)
        rows.append(results[:stacked])
        carries = results[stacked:]
    return [*(xp.stack(column[::order], dimension) for column in zip(*rows, strict=True)), *carries]


@kernel("stablehlo.tuple", widen=False)
def make_tuple(xp: Namespace, *values: Any) -> list[Any]:
    return [values]


@kernel("stablehlo.get_tuple_element", widen=False)
def get_tuple_element(xp: Namespace, operand: Any, *, index: int) -> list[Any]:
    require(isinstance(operand, tuple) and 0 <= index < len(operand), f"Its operand has no element {index}.")
    return [operand[index]]


@kernel(
    *("stablehlo.optimization_barrier", "stablehlo.async_done", "stablehlo.copy"),
    *("sdy.sharding_constraint", "sdy.reshard", "sdy.propagation_barrier", "sdy.data_flow_edge"),
    *("custom_call.Sharding", "custom_call.LayoutConstraint", "custom_call.annotate_device_placement"),
    "custom_call.xla.sdy.FuncResultSharding",
    widen=False,
)
def identity(xp: Namespace, *operands: Any) -> list[Any]:
    return list(operands)


@kernel("sdy.sharding_group", widen=False)
def sharding_group(xp: Namespace, operand: Array) -> list[Any]:
    return []


@kernel("stablehlo.after_all", "stablehlo.create_token")
def token(xp: Namespace, *tokens: None) -> list[None]:
    return [None]


@kernel("stablehlo.infeed", "stablehlo.outfeed", "stablehlo.send", "stablehlo.recv", widen=False)
def transfer(xp: Namespace, *operands: Any) -> None:
    raise IrrunError(
        "It needs a host or several devices to talk to, so it does not run here. "
        "The program can still be drawn and saved."
    )


@kernel("custom_call.shape_assertion", widen=False)
def shape_assertion(xp: Namespace, holds: Array, *values: Array, error_message: str = "") -> list[Any]:
    if not _truth(holds):
        for position, value in enumerate(values):
            error_message = error_message.replace(f"{{{position}}}", str(value))
        raise IrrunError(error_message or "The shapes are not those that the program was exported for.")
    return []
