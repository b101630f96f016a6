"""What is timed: each verb on a kind of source, through each interface that it has, and its floor.

Every job runs once on the small input and once on the large one, in a folder with the files that `inputs.py` lists. Its
code can use the names of `own.py`, which is what a user would write without irrun.
"""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Python:
    """`found = call`. Then, off the clock, `right` must be true."""

    call: str
    right: str


@dataclass(frozen=True)
class Command:
    """`irrun` with these arguments. `right` must be true of its `status` and what it `printed`."""

    arguments: str
    right: str


@dataclass(frozen=True)
class Debugger:
    """A cell that ends in a debugger, until an element that matches `selector` has `text`. A `key` is pressed first."""

    cell: str
    selector: str
    text: str = ""
    key: str = ""


@dataclass(frozen=True)
class Floor:
    """The least that the user could do for such an answer, in words and in code."""

    name: str
    code: str


Way = Python | Command | Debugger


class Job:
    """One that `is_slow` takes minutes on the large input, and gets that only with `--all`."""

    def __init__(self, verb: str, source: str, floor: Floor, *ways: Way, is_slow: bool = False) -> None:
        self.verb, self.source, self.floor, self.ways, self.is_slow = verb, source, floor, ways, is_slow


ONNX_LOAD = Floor("`onnx.load`", "import onnx; onnx.load('model.onnx')")
ORT = Floor("A run on ONNX Runtime", "on_onnxruntime('model.onnx')")
ORT_BOTH = Floor("Both on ONNX Runtime", "on_onnxruntime('model.onnx'), on_onnxruntime('changed.onnx')")
ORT_FAILING = Floor("The failing run", "assert fails_on_onnxruntime('failing.onnx')")
ORT_SUITE = Floor("Each on ONNX Runtime", "[fails_on_onnxruntime(each) for each in cases()]")
ORT_RELEASES = Floor("A run in each release", "in_each_release('model.onnx')")
PARSE = Floor("jaxlib's parser", "parsed('model.mlir')")
XLA = Floor("A compile and run on XLA", "on_xla('model.mlir')")
XLA_BOTH = Floor("Both on XLA", "on_xla('model.mlir'), on_xla('changed.mlir')")
PT2_LOAD = Floor("`torch.export.load`", "import torch; torch.export.load('model.pt2')")
EAGER = Floor("`torch.export` and an eager run", "torch.export.export(model, args), model(*args)")
OWN_ORT = Floor("Export and run, with and without gradients", "on_both_routes(by_onnxruntime, model, args)")
OWN_INDUCTOR = Floor("Compile and run, with and without gradients", "on_both_routes(by_inductor, model, args)")

ONNX, FAILING, MLIR = "'model.onnx', 'inputs.npz'", "'failing.onnx', 'inputs.npz'", "'model.mlir', 'inputs.npz'"
DIFF = "irrun.diff('model.onnx', 'changed.onnx', 'inputs.npz')"
PASS = f"irrun.find_pass({FAILING}, backend='onnxruntime')"
TRIAGE = "irrun.triage('cases', backend='onnxruntime', resume=False)"
RELU_CLIP = "['onnx.Relu', 'onnx.Clip']"
PICTURE, HEADER = '[data-pane="graph"] :is(.op, .fold)', ".irrun-head-sentence"

JOBS = [
    Job(
        "load", "onnx", ONNX_LOAD,
        Python("irrun.load('model.onnx')", "len(found.nodes) == fact('ops')"),
        Command("show model.onnx", "status == 0 and f\"{fact('ops')} op(s)\" in printed"),
    ),
    Job("load", "stablehlo", PARSE, Python("irrun.load('model.mlir')", "len(found.nodes) == fact('ops')")),
    Job("load", "pt2", PT2_LOAD, Command("show model.pt2", "status == 0 and printed.count('aten.linear') > 5")),
    Job(
        "draw", "onnx", ONNX_LOAD,
        Python("irrun.load('model.onnx').to_svg()", "is_drawing(found)"),
        Command("show model.onnx -o graph.svg", "status == 0 and is_drawing(Path('graph.svg').read_text())"),
        Debugger(f"irrun.debug({ONNX})", PICTURE),
    ),
    Job(
        "run", "onnx", ORT,
        Python(f"irrun.run({ONNX})", "agree(found.outputs, arrays('outputs.npz'))"),
        Command("run model.onnx -i inputs.npz -o got.npz", "agree(arrays('got.npz'), arrays('outputs.npz'))"),
    ),
    Job(
        "run", "stablehlo", XLA,
        Python(f"irrun.run({MLIR})", "agree(found.outputs, arrays('outputs.npz'))"),
        Debugger(f"irrun.debug({MLIR})", HEADER, "The engine ran"),
    ),
    Job("run", "torch", EAGER, Python("irrun.run(model, args)", "agree(found.outputs, [model(*args)])")),
    Job(
        "step", "onnx", ORT,
        Python(f"irrun.step({ONNX})\nwhile found.next(): pass", "agree(found.outputs, arrays('outputs.npz'))"),
        Debugger(f"irrun.debug({ONNX})", '[data-pane="stepper"]', "End of", key="c"),
    ),
    Job(
        "check", "onnx", ORT,
        Python(f"irrun.check({ONNX})", "found.ok"),
        Command("check model.onnx -i inputs.npz", "status == 0"),
    ),
    Job("check", "stablehlo", XLA, Python(f"irrun.check({MLIR})", "found.ok")),
    Job(
        "check", "torch-onnxruntime", OWN_ORT,
        Python("irrun.check(model, args, backend='onnxruntime')", "found.ok"), is_slow=True,
    ),
    Job(
        "check", "torch-inductor", OWN_INDUCTOR,
        Python("irrun.check(model, args, backend='inductor')", "found.ok"), is_slow=True,
    ),
    Job(
        "compare", "onnx", ORT,
        Python(f"irrun.compare({ONNX})", "found.ok"),
        Command("compare model.onnx -i inputs.npz", "status == 0"),
    ),
    Job(
        "compare", "torch", EAGER,
        Python("irrun.compare(model, args)", "found.ok"),
        Debugger("irrun.debug(model, args)", HEADER, "no op is at fault."),
    ),
    Job(
        "diff", "onnx", ORT_BOTH,
        Python(DIFF, "found.first_mismatch.name == fact('changed')"),
        Command("diff model.onnx changed.onnx -i inputs.npz", "status == 1 and fact('changed') in printed"),
        Debugger(f"irrun.debug({DIFF})", '[data-pane="diff"] svg', "Sub"),
    ),
    Job(
        "find_nan", "onnx", ORT,
        Python("irrun.find_nan('nan.onnx', 'inputs.npz')", "found.node.op == 'onnx.Log'"),
        Command("nan nan.onnx -i inputs.npz", "status == 1 and 'log of a negative number' in printed"),
    ),
    Job(
        "rank_precision", "onnx", ORT,
        Python(f"irrun.rank_precision({ONNX})", "found.ok and 0 < found.table['error'][0] < 0.1"),
        Command("precision model.onnx -i inputs.npz", "status == 0"),
    ),
    Job(
        "find_culprits", "onnx", ORT_FAILING,
        Python(f"next(irrun.find_culprits({FAILING}))", f"found.ops == {RELU_CLIP} and found.confirmed"),
        Command("culprits failing.onnx -i inputs.npz", "status == 1 and 'onnx.Relu' in printed"),
        Debugger(f"irrun.debug({FAILING}, backend='onnxruntime')", HEADER, "cannot load onnx.Relu + onnx.Clip."),
    ),
    Job(
        "explain", "onnx", ORT_FAILING,
        Python(f"next(irrun.find_culprits({FAILING})).explain()", "'ORT_DISABLE_ALL' in found"),
        Command("culprits failing.onnx -i inputs.npz --explain", "status == 1 and 'ORT_DISABLE_ALL' in printed"),
        Debugger(f"irrun.debug({FAILING}, backend='onnxruntime')", '[data-pane="search"] li', "ORT_DISABLE_ALL"),
    ),
    Job(
        "work_around", "onnx", ORT_FAILING,
        Python(f"irrun.work_around({FAILING}, settings=False)", "found.ok and len(found.changes) == 1"),
        Command("work-around failing.onnx -i inputs.npz --no-settings", "status == 0 and 'agrees with' in printed"),
    ),
    Job(
        "find_pass", "onnx", ORT_FAILING,
        Python(PASS, "found.name == 'FuseReluClip'"),
        Debugger(f"irrun.debug({PASS})", ".irrun [data-pane]", "FuseReluClip"),
    ),
    Job(
        "find_pass", "stablehlo", XLA_BOTH,
        Command("pass passes.txt -i inputs.npz", "status == 1 and 'pass-13' in printed"),
    ),
    Job(
        "triage", "suite", ORT_SUITE,
        Python(TRIAGE, "list(found.groups['share_of_all']) == [0.2]"),
        Command("triage cases -b onnxruntime --restart", "status == 1 and 'in 1 group' in printed"),
        Debugger(f"irrun.debug({TRIAGE})", '[data-pane="triage"]', "Clip"),
    ),
    Job(
        "find_release", "releases", ORT_RELEASES,
        Python(
            f"irrun.find_release({ONNX}, backend='onnxruntime', package='onnxruntime', versions=fact('versions'))",
            "list(found.table['verdict']) == ['good', 'good']",
        ),
        Command("release model.onnx -i inputs.npz --package onnxruntime --versions {versions}", "status == 0"),
    ),
]  # fmt: skip
