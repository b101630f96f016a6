"""`torch.compile(f, backend="irrun")`: check each of Dynamo's graphs on its first real inputs, and run it eagerly."""

from __future__ import annotations

import contextlib
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._compilers.backend import COMMON_OPTIONS, Backend, compiler_of, function_of, takes_option, with_options
from .._compilers.registry import backend as configured
from .._compilers.registry import unconfigured
from .._engine.load import follow
from .._formats.aten.dynamo_graph import standalone
from .._formats.aten.origins import origin_of
from .._graph.model import Origin, location_and_code
from .._judge.outcome import Outcome, failure_of, first_line
from .._search.culprit import Culprit
from .._support.errors import IrrunError, Unusable
from .check import check
from .culprits import check_budget, find_culprits

_NOT_TRACED_AGAIN = re.compile(r"\b(Unsupported|UncapturedHigherOrderOpError|UserError)\b")


class WrongGraph(IrrunError):
    """A compiler fails on one of Dynamo's graphs. `culprit` is the smallest part that still does."""

    def __init__(self, message: str, culprit: Culprit | None = None) -> None:
        super().__init__(message)
        self.culprit = culprit


def compile_graph(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Dynamo's backend. The check waits for the first call, since Dynamo wraps whatever is raised before it."""
    given = {**({"mode": mode} if mode else {}), **(options or {})}
    verdicts: list[WrongGraph | None] = []

    def run(*args: Any) -> Any:
        if not verdicts:
            with _apart():
                verdicts.append(_verdict(graph, args, given))
        if verdicts[0] is not None:
            raise verdicts[0]
        return graph(*args)

    return run


@contextlib.contextmanager
def _apart() -> Iterator[None]:
    """Keep the check from the script: a graph may switch gradients off, and a checkpoint counts what is saved."""
    with torch.set_grad_enabled(torch.is_grad_enabled()), contextlib.ExitStack() as stack:
        if torch._C._autograd._top_saved_tensors_default_hooks(True):
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved))
        yield


def _verdict(graph: torch.fx.GraphModule, args: Sequence[Any], options: Mapping[str, Any]) -> WrongGraph | None:
    """The error to raise, if the graph is wrong. Warns if that is not known."""
    chosen, budget = _backend(options), options.get("budget")
    check_budget(budget)
    try:
        if torch._C._functorch.get_dynamic_layer_stack_depth():
            raise IrrunError("It is called inside a torch.func transform, whose tensors cannot be copied.")
        outcome, source, keywords = _checked(graph, args, chosen)
        doubt = first_line(outcome)
        if failure_of(outcome):
            search = find_culprits(source, budget=budget, progress=False, **keywords)
            with contextlib.closing(search):
                if (culprit := next(search, None)) is not None:
                    return WrongGraph(_message(culprit), culprit)
            doubt = f"{doubt} {search.summary}"
        elif outcome.ok:
            return None
    except Unusable:
        raise
    except IrrunError as error:
        doubt = str(error)
    warnings.warn(f"It is not known whether {chosen.name} is right on {_title(graph)}: {doubt}", stacklevel=3)
    return None


def _backend(options: Mapping[str, Any]) -> Backend:
    """What the options choose. Those that the backend does not take by name are keys of its `config`."""
    rest = {name: value for name, value in options.items() if name not in ("backend", "budget")}
    base = unconfigured(options.get("backend", "inductor"))
    config = {
        name: rest.pop(name) for name in list(rest) if name not in COMMON_OPTIONS and not takes_option(base, name)
    }
    if config and takes_option(base, "config"):
        config = {"config": {**(rest.pop("config", base.options.get("config")) or {}), **config}}
    return configured(base, **rest, **config)  # type: ignore[arg-type]


def _checked(graph: torch.fx.GraphModule, args: Sequence[Any], chosen: Backend) -> tuple[Outcome, Any, dict[str, Any]]:
    """The outcome, and the source and the keywords that gave it."""
    call = standalone(graph, args)
    backward = call.trains and (compiler_of(chosen).trains or function_of(chosen) is not None)
    whole = chosen
    if compiler_of(chosen).recompiles and takes_option(chosen, "fullgraph"):  # Or it might run a part eagerly.
        whole = with_options(chosen, fullgraph=True)
        if call.has_symbolic_numbers:
            whole = with_options(whole, dynamic=chosen.options.get("dynamic", True))
    # As `inputs`, this is the only call: Dynamo would not give the graph every size that it takes.
    keywords: dict[str, Any] = {
        "inputs": [call.args],
        "backend": whole,
        "backward": backward,
        "dynamic_shapes": call.dynamic_shapes,
    }
    outcome = check(call.module, **keywords)
    if whole is chosen or outcome.stage != "compile" or not _NOT_TRACED_AGAIN.search(first_line(outcome)):
        return outcome, call.module, keywords
    # Dynamo does not take all of its own output again. That is nothing that the script would have met.
    program = follow(call.module, call.args, backward=backward, dynamic_shapes=call.dynamic_shapes)
    return check(program, backend=chosen), program, {"backend": chosen}


def _title(graph: torch.fx.GraphModule) -> str:
    origins = (origin_of(node, Origin()) for node in graph.graph.nodes if node.op.startswith("call_"))
    first = next((each for each in origins if each.file), None)
    return f"the graph that starts at {location_and_code(first)}" if first else "a graph of torch's own code"


def _message(culprit: Culprit) -> str:
    lines = [f"{culprit.backend.name} fails at stage {culprit.outcome.stage}: {first_line(culprit.outcome)}"]
    lines += [f"  {node.describe()}" for node in culprit.nodes[:8]] + ["  ..."] * (len(culprit.nodes) > 8)
    return "\n".join([*lines, "The error's `culprit` has the details, and `culprit.save(folder)` writes a reproducer."])
