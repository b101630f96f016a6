"""A compiler that is described from outside gets all that a built-in one does. Only public names are used."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import irrun
from irrun import Compiler, Passes, Step, Switch

X = np.float32([-2.5, 0.25, 3.0])
PASSES = ["tidy", "fold-abs", "legalize", "schedule"]

# It rewrites and then interprets a chain of StableHLO ops. fold-abs is wrong, and legalize refuses a cosine.
MINICC = r"""
import os
import pathlib
import re

import numpy


def legalize(text):
    if "cosine" in text:
        raise NotImplementedError("cannot legalize cosine")
    if "tanh" in text:
        os.abort()
    return text


PASSES = {
    "tidy": lambda text: text.strip() + "\n",
    "fold-abs": lambda text: text.replace("stablehlo.abs", "stablehlo.negate"),
    "legalize": legalize,
    "schedule": lambda text: text + "\n",
}
RULES = {"abs": numpy.abs, "negate": numpy.negative, "sine": numpy.sin, "cosine": numpy.cos, "tanh": numpy.tanh}


def optimize(text, skip, dump_to, needs):
    if set(skip) & set(needs):
        raise ValueError("the pipeline is incomplete")
    for number, (name, rewrite) in enumerate(PASSES.items(), 8):
        if name not in skip:
            text = rewrite(text)
            if dump_to:
                pathlib.Path(dump_to, f"{number}-{name}.mlir").write_text(text)
    return text


def load(text):
    if "floor" in text:
        raise LookupError("no kernel for floor")
    return text


def run(text, inputs):
    values = dict(zip(re.findall(r"(%\w+):", text), inputs))
    for result, op, operand in re.findall(r"(%\w+) = stablehlo\.(\w+) (%\w+)", text):
        values[result] = RULES[op](values[operand])
    return [values[name] for name in re.findall(r"%\w+", text.rpartition("return")[2])]
"""

OPENVINO = """
import types

import torch

def convert_model(model):
    return torch.fx.symbolic_trace(model)

def compile_model(model, device):
    if device != "CPU":
        raise RuntimeError(f"no device {device}")
    wrong = any("tanh" in str(node.target) for node in model.graph.nodes)
    return lambda inputs: types.SimpleNamespace(to_tuple=lambda: tuple(x + wrong for x in model(*inputs)))
"""


def steps(program, *, skip=(), dump_to=None, needs=()):
    return [
        Step("compile", f"optimized = minicc.optimize(model, {list(skip)}, {dump_to!r}, {list(needs)})"),
        Step("load", "loaded = minicc.load(optimized)"),
        Step("run", "outputs = minicc.run(loaded, inputs)"),
    ]


MINI = Compiler(
    "minicc",
    steps,
    formats=["stablehlo"],
    packages=["minicc"],
    switches=[Switch("folding off", skip=["fold-abs"]), Switch("the plain schedule", skip=["schedule"])],
    passes=Passes(PASSES, disable="skip", dump="dump_to"),
)


def chain(*ops):
    lines = [f"  %{i + 1} = stablehlo.{op} %{i} : tensor<3xf32>" for i, op in enumerate(ops)]
    head, tail = "func.func @main(%0: tensor<3xf32>) -> tensor<3xf32> {", f"  return %{len(ops)} : tensor<3xf32>\n}}"
    return "\n".join([head, *lines, tail])


WRONG = chain("sine", "negate", "abs", "sine")


@pytest.fixture(scope="module", autouse=True)
def site(tmp_path_factory):
    """The compilers are installed for the workers alone, as pip would leave them."""
    folder = tmp_path_factory.mktemp("site")
    for name, code in (("minicc", MINICC), ("openvino", OPENVINO)):
        (folder / f"{name}.py").write_text(code)
        (info := folder / f"{name}-1.4.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.4\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield folder


@pytest.fixture(autouse=True)
def registered(backend):
    backend("mini", MINI)


@pytest.mark.parametrize(
    ("op", "stage"),
    [("sine", "ok"), ("cosine", "compile"), ("floor", "load"), ("ceil", "run"), ("abs", "mismatch"), ("tanh", "crash")],
)
def test_it_has_stages_and_versions(op, stage):
    outcome = irrun.check(chain(op), (X,), backend="mini")
    assert (outcome.stage, outcome.versions["minicc"]) == (stage, "1.4")
    assert outcome.covered[0] == "the stablehlo program on mini"


def test_it_needs_no_name_and_takes_options():
    assert irrun.check(WRONG, (X,), backend=MINI).stage == "mismatch"
    assert irrun.check(WRONG, (X,), backend=irrun.backend(MINI, skip=["fold-abs"])).message.startswith("minicc agrees")
    with pytest.raises(irrun.IrrunError, match=r"no option 'skp'. It takes skip, dump_to, needs, python"):
        irrun.backend("mini", skp=[])
    with pytest.raises(irrun.IrrunError, match="mini does not take hlo programs, only stablehlo"):
        irrun.check("HloModule m\nENTRY e { ROOT x = f32[3] parameter(0) }", backend="mini")


def test_a_device_is_named():
    outcome = irrun.check(chain("sine"), (X,), backend=replace(MINI, device="npu"))
    assert outcome.ok and outcome.covered[0] == "the stablehlo program on minicc (npu)"


def test_the_reproducer_quotes_its_steps_and_the_explanation_tries_its_switches(tmp_path):
    culprit = next(irrun.find_culprits(WRONG, (X,), backend="mini", progress=False))
    assert culprit.ops == ["stablehlo.abs"] and culprit.confirmed
    explanation = culprit.explain()
    assert "Turning folding off cures it: `skip=['fold-abs']`." in explanation
    cured = dict(zip(explanation.table.change, explanation.table.cured, strict=True))
    assert (cured["folding off"], cured["the plain schedule"]) == (True, False)

    folder = culprit.save(tmp_path / "bug")
    script = (folder / "repro.py").read_text()
    assert "import minicc" in script and "import irrun" not in script
    assert "minicc 1.4" in (folder / "report.md").read_text()
    for text, status in ((script, 1), (script.replace("model, [],", "model, ['fold-abs'],"), 0)):
        done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True, cwd=folder)
        assert (done.returncode, "MISMATCH" in done.stderr) == (status, bool(status)), done.stderr


def test_a_switch_that_the_steps_do_not_take_is_said_not_to_have_been_tried():
    compiler = replace(MINI, switches=[Switch("folding off", skipped=["fold-abs"])])
    explanation = next(irrun.find_culprits(WRONG, (X,), backend=compiler, progress=False)).explain()
    assert "Not tried: folding off. The steps of minicc take no option `skipped`." in explanation
    assert "folding off" not in list(explanation.table.change)


def test_a_switch_with_which_nothing_is_run_is_no_cure_of_a_failure_at_run_time():
    def failing(program, *, run=True):
        return [Step("compile", "pass"), *[Step("run", "raise RuntimeError('no device')")] * run]

    compiler = replace(MINI, steps=failing, switches=[Switch("running off", run=False)])
    table = next(irrun.find_culprits(WRONG, (X,), backend=compiler, progress=False)).explain().table.set_index("change")
    assert (table.stage["running off"], table.cured["running off"]) == ("unknown", False)


def test_a_switch_adds_to_a_dict_of_the_users():
    def configured(program, *, config=None):
        return steps(program, skip=[name for name, is_on in (config or {}).items() if not is_on])

    compiler = replace(MINI, steps=configured, switches=[Switch("exact folding", config={"fold-abs": False})])
    chosen = irrun.backend(compiler, config={"tidy": False})
    explanation = next(irrun.find_culprits(WRONG, (X,), backend=chosen, progress=False)).explain()
    assert "Switching to exact folding cures it: `config={'tidy': False, 'fold-abs': False}`." in explanation


@pytest.mark.parametrize("passes", [MINI.passes, Passes(PASSES, disable="skip"), Passes(dump="dump_to")], ids=repr)
def test_find_pass_names_a_wrong_pass(passes):
    found = irrun.find_pass(WRONG, (X,), backend=replace(MINI, passes=passes))
    assert (found.name, found.outcome.stage) == ("fold-abs", "mismatch")
    if passes.dump:
        assert "stablehlo.abs" in found.before.to_text() and "stablehlo.abs" not in found.after.to_text()
    else:
        assert "skip=['fold-abs'] cures it" in found.reason


@pytest.mark.parametrize(("op", "stage"), [("cosine", "compile"), ("tanh", "crash")])
def test_find_pass_names_a_pass_that_stops_the_compiler(op, stage):
    found = irrun.find_pass(chain("sine", op), (X,), backend="mini")
    assert (found.name, found.outcome.stage) == ("legalize", stage)


def test_find_pass_copes_with_a_pass_that_cannot_be_disabled():
    chosen = irrun.backend(replace(MINI, passes=Passes(PASSES, disable="skip")), needs=["schedule"])
    assert irrun.find_pass(WRONG, (X,), backend=chosen).name == "fold-abs"


def test_find_pass_blames_no_pass_without_evidence():
    found = irrun.find_pass(chain("floor"), (X,), backend="mini")
    assert not found and found.outcome.stage == "load" and "with every pass disabled too" in found.reason
    found = irrun.find_pass(chain("cosine"), (X,), backend=replace(MINI, passes=Passes(dump="dump_to")))
    assert not found and "The last dump is that of fold-abs" in found.reason
    assert irrun.find_pass(chain("sine"), (X,), backend="mini").outcome.ok
    assert "cannot look into" in irrun.find_pass(WRONG, (X,), backend=replace(MINI, passes=None)).reason


def test_several_inputs_share_a_compile_only_where_it_says_that_they_may():
    baking = [Step("compile", "results = minicc.run(model, inputs)"), Step("run", "outputs = results")]
    assert irrun.compare(chain("sine"), inputs=[(X,), (X + 1,)], backend=replace(MINI, steps=lambda _: baking)).ok


def test_the_search_and_the_explanation_run_on_an_executor():
    class Counting(ThreadPoolExecutor):
        calls = 0

        def submit(self, *args):
            self.calls += 1
            return super().submit(*args)

    with Counting(1) as pool:
        culprit = next(irrun.find_culprits(WRONG, (X,), backend="mini", executor=pool, progress=False))
        searched, explanation = pool.calls, culprit.explain()
    assert culprit.confirmed and searched >= culprit.attempts
    assert "Turning folding off" in explanation and pool.calls - searched >= explanation.attempts


@pytest.mark.slow
def test_it_travels_to_other_processes(tmp_path):
    for op in ("abs", "cosine", "sine"):
        (tmp_path / f"{op}.mlir").write_text(chain(op))
    compiler = replace(MINI, steps=lambda program, **options: steps(program, **options))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = irrun.triage(tmp_path, backend=compiler, executor=pool, journal=tmp_path / "journal", progress=False)
        culprit = next(irrun.find_culprits(WRONG, (X,), backend=compiler, executor=pool, progress=False))
        assert "Turning folding off" in culprit.explain()
    assert list(result.table.stage) == ["mismatch", "compile", "ok"]
    assert culprit.ops == ["stablehlo.abs"] and culprit.confirmed and culprit.outcome.versions["minicc"] == "1.4"


def test_a_journal_is_reused_only_for_the_same_steps(tmp_path):
    (suite := tmp_path / "suite").mkdir()
    (suite / "abs.mlir").write_text(chain("abs"))
    mended = replace(MINI, steps=lambda program: steps(program, skip=["fold-abs"]))
    tables = [
        irrun.triage(suite, backend=each, journal=tmp_path / "journal", progress=False).table
        for each in (MINI, MINI, mended)
    ]
    assert [table.stage[0] for table in tables] == ["mismatch", "mismatch", "ok"]
    assert tables[0].seconds[0] == tables[1].seconds[0]


def test_an_entry_point_may_name_one(tmp_path, site):
    (tmp_path / "mini_irrun.py").write_text(
        "import irrun\n"
        "RUN = irrun.Step('run', 'outputs = minicc.run(model, inputs)')\n"
        "MINI = irrun.Compiler('minicc', lambda program: [RUN], formats=['stablehlo'], packages=['minicc'])\n"
    )
    (info := tmp_path / "mini_irrun-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mini-irrun\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[irrun.backends]\nplugged = mini_irrun:MINI\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        try:
            assert irrun.check(WRONG, (X,), backend="plugged").message.startswith("plugged agrees")
        finally:
            irrun.register_backend("plugged", None, replace=True)


@pytest.mark.slow
def test_one_for_pytorch_with_only_the_bare_fields(backend):
    import torch

    compiler = Compiler(
        "openvino",
        formats=("aten", "onnx"),
        packages=("openvino",),
        steps=lambda program, *, device="CPU": [
            Step("convert", "converted = openvino.convert_model(model)"),
            Step("compile", f"compiled = openvino.compile_model(converted, {device!r})"),
            Step("run", "outputs = compiled(inputs).to_tuple()"),
        ],
        switches=[Switch("float32 arithmetic", config={"INFERENCE_PRECISION_HINT": "f32"})],
    )
    backend("vino", compiler)
    model, args = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh(), torch.nn.ReLU()), (torch.ones(2, 3),)
    assert irrun.check(model, args, backend=irrun.backend("vino", device="GPU")).stage == "compile"
    culprit = next(irrun.find_culprits(model, args, backend="vino", progress=False))
    assert culprit.ops == ["aten.tanh.default"] and culprit.confirmed
    assert {"torch", "openvino"} <= set(culprit.outcome.versions)
    assert "float32 arithmetic" not in list(culprit.explain().table.change)  # Its steps take no such option.


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Compiler(steps, steps), "name first"),
        (lambda: Compiler("c", ["outputs = inputs"]), "are a function"),
        (lambda: Compiler("c", steps, formats="onnx"), "formats is a list of strings"),
        (lambda: Compiler("c", steps, formats=["pytorch"]), "some of aten, "),
        (lambda: Compiler("c", steps, packages=["minicc==1"]), "without a release"),
        (lambda: Compiler("c", steps, switches=[{"skip": []}]), "list of irrun.Switch"),
        (lambda: Compiler("c", steps, passes=PASSES), "are an irrun.Passes"),
        (lambda: Compiler("c", steps, by_format={"onnx": {}}), "by_format"),
        (lambda: Switch("nothing"), "options of the steps"),
        (lambda: Passes(PASSES), "the option that disables them"),
    ],
)
def test_a_bad_description_is_refused(make, message):
    with pytest.raises(irrun.IrrunError, match=message):
        make()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"steps": lambda program: [Step("link", "")]}, "one of the stages prepare, convert"),
        ({"steps": lambda program: 1 / 0}, "steps of minicc cannot be made: ZeroDivisionError"),
        ({"steps": lambda program: [Step("prepare", "1 / 0")]}, "cannot hand this program to minicc"),
        ({"steps": lambda program, *, target: []}, "must be given target="),
        ({"packages": ["absent-cc"]}, "is not installed(.|\n)*pip install absent-cc"),
        ({"passes": Passes(dump="dumps")}, "option 'dumps', which its steps do not take"),
    ],
)
def test_a_fault_of_the_description_is_not_the_compilers(changes, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.find_pass(WRONG, (X,), backend=replace(MINI, **changes))
