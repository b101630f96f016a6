"""ONNX Runtime's graph optimizers, by disabling them."""

from __future__ import annotations

import bisect
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache

from ..._formats.load import read
from ..._formats.source import listed
from ..._graph.program import Program, arguments_of
from ..._judge.outcome import Outcome, clears
from ..._support.errors import IrrunError
from ..backend import for_format
from ..compiler import Step
from ..passes.found import FoundPass
from ..passes.history import names
from ..passes.live import Live
from ..passes.verdicts import holding

# The log names every transformer, but not the rewrite rules inside these two. A rule that is missing here is still
# found, under the name of its transformer.
_RULES = {
    "Level1_RuleBasedTransformer": """EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout
        ExpandElimination CastElimination CastChainElimination PreShapeNodeElimination NoopElimination DivMulFusion
        FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion ConvAddFusion ConvMulFusion ConvBNFusion
        Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion""",
    "Level2_RuleBasedTransformer": "ClipQuantRewrite ReluQuantRewrite",
}
_TRANSFORMER_OF = {rule: transformer for transformer, rules in _RULES.items() for rule in rules.split()}
_EVENT = re.compile(r"Applying graph transformer (\w+)|GraphTransformer (\w+) modified: (\d)")
_HARMLESS = '<ir_version: 7, opset_import: ["" : 13]> main (float[1] x) => (float[1] y) { y = Neg (x) }'


def search(live: Live) -> FoundPass:
    """A PyTorch source is exported just once, if its ONNX model fails alike."""
    if live.program.format != "aten":
        return _among_optimizers(live)
    if exported := _as_onnx(live):
        with exported.session:
            if exported.outcome.stage == live.outcome.stage:
                return replace(_among_optimizers(exported), outcome=live.outcome)
    found = _among_optimizers(live)
    if not found and live.session.backend.options.get("optimize") is not False and live.is_cured(optimize=False):
        return replace(
            found, reason=f"{found.reason} The exporter's own optimizer takes part: optimize=False cures it."
        )
    return found


def _among_optimizers(live: Live) -> FoundPass:
    known = _optimizers(live)

    def without(disabled: Collection[str]) -> list[str]:
        return [*live.option("disabled_optimizers"), *disabled]

    def all_but(enabled: Collection[str]) -> list[str]:
        needed = {*enabled, *map(_TRANSFORMER_OF.get, enabled)}
        return without([name for name in known if name not in needed])

    @cache
    def only(enabled: frozenset[str]) -> Outcome:
        return live.check(disabled_optimizers=all_but(enabled))

    if live.is_same(only(frozenset())):
        if live.is_cured(graph_optimization_level="ORT_DISABLE_ALL"):
            return live.unnamed("ORT_DISABLE_ALL cures it, but disabling every optimizer by name does not.")
        return live.unnamed("It fails with every optimizer disabled too, so the fault is in the model or a kernel.")

    # Optimizers run in rounds and prepare the ground for each other, so first find a few that fail by themselves.
    needed: frozenset[str] = frozenset()
    left = known
    while left and not live.is_same(only(needed)):
        fails = lambda index: live.is_same(only(needed.union(left[: index + 1])))  # noqa: B023, E731
        last = bisect.bisect_left(range(len(left) - 1), True, key=fails)
        needed, left = needed | {left[last]}, left[:last]
    suspects = [name for name in known if name in needed]
    if not live.is_same(only(needed)):
        return live.unnamed("The failure does not come back reliably as optimizers are enabled.")

    after, log = _optimized(live, all_but(needed))
    name = suspects[0] if len(suspects) == 1 else _last_to_act(suspects, log)
    cures = name is not None and live.is_cured(disabled_optimizers=without([name]))
    if name is None or not (cures or clears(only(needed - {name}), live.outcome)):
        return live.unnamed(f"It takes {listed(suspects)} to fail so, but no one of them was shown to.", suspects)
    others = listed([each for each in suspects if each != name])
    reason = f"It fails with only this optimizer enabled{f', and {others} before it' if others else ''}. " + (
        f"disabled_optimizers=[{name!r}] cures it." if cures else "Without it that is right; but others fail too."
    )
    return FoundPass(name, reason, live.outcome, _optimized(live, all_but(needed - {name}))[0], after)


def _optimizers(live: Live) -> list[str]:
    """In their order, from the log of a model that none of them fails on. Unknown names would be ignored silently."""
    program = read(_HARMLESS)
    with _on_onnx(live, program).session as session:
        _, log = _optimized(Live(session, program, live.scratch), [])
    transformers = names(event[1] or event[2] for event in _EVENT.finditer(log))
    return [name for each in transformers for name in (each, *_RULES.get(each, "").split())]


def _optimized(live: Live, disabled: list[str]) -> tuple[Program | None, str]:
    """The model as the optimizers leave it, if they finish; and their log."""
    path = live.scratch / "optimized.onnx"
    path.unlink(missing_ok=True)
    *steps, load = live.steps_until("run", disabled_optimizers=disabled)
    verbose = f"options.log_severity_level = 0\noptions.optimized_model_filepath = {str(path)!r}"
    _, outcome = live.session.evaluate(live.program, [*steps, Step("load", verbose), load], "None")
    try:
        return holding(read(path.read_bytes()), live.program), outcome.log
    except (OSError, IrrunError):
        return None, outcome.log


def _last_to_act(suspects: Sequence[str], log: str) -> str | None:
    """The one that was running when the log ended, or else the last that changed the graph."""
    events = list(_EVENT.finditer(log))
    acted = [event[2] for event in events if event[3] == "1"] + [event[1] for event in events[-1:] if event[1]]
    for transformer in reversed(acted):
        if found := [name for name in suspects if transformer in (name, _TRANSFORMER_OF.get(name))]:
            return found[0] if len(found) == 1 else None
    return None


def _as_onnx(live: Live) -> Live | None:
    model = live.session.lowered(live.program)
    try:
        program = read(model, arguments_of(live.program))
    except IrrunError:
        return None
    return _on_onnx(live, program)


def _on_onnx(live: Live, program: Program) -> Live:
    backend = live.session.backend
    of_export = ("opset_version", "optimize", "grad")
    options = {name: value for name, value in backend.options.items() if name not in of_export}
    live.session.release()
    session = live.session.variant(for_format(replace(backend, options=options, _formats=("onnx",)), "onnx"), program)
    return Live(session, program, live.scratch)
