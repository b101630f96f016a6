"""OpenVINO, ExecuTorch and TVM: their real failures, and healthy models."""

import json
import runpy
import subprocess

import numpy as np
import onnx.parser
import pytest
import torch
from torch import nn

import deployed
import irrun
from irrun._search.culprit import reduction_of
from test_cases import Larger
from test_ir_cases import in_larger_onnx

CASES = [
    "executorch-gelu-tanh",
    "executorch-linear-batchnorm",
    "executorch-negative-pad",
    "executorch-topk-channels-last",
    "openvino-attention-masked-row",
    "openvino-if-dynamic-rank",
    "openvino-uint8-subtract",
    "tvm-empty-slice",
    "tvm-integer-times-float",
    "tvm-topk-computed-k",
]
SAMPLE = ("openvino-if-dynamic-rank", "tvm-empty-slice")  # ExecuTorch takes minutes to install.
UNCURED = ("openvino-if-dynamic-rank", "tvm-topk-computed-k")
FLOAT32 = {"INFERENCE_PRECISION_HINT": "f32"}

each_backend = pytest.mark.parametrize("name", deployed.REQUIRES)
on_onnx = pytest.mark.parametrize("name", ["openvino", "tvm"])


def opened(folder, embedded=False):
    if (folder / "case.py").exists():
        model, args = runpy.run_path(str(folder / "case.py"))["make"]()
        return (Larger(model).eval(), (torch.randn(3, 8), *args)) if embedded else (model, args)
    path, args = folder / "model.onnxtxt", tuple(np.load(folder / "inputs.npz").values())
    return (in_larger_onnx(path), (np.eye(8, dtype="float32"), *args)) if embedded else (path, args)


def parsed(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> g {signature} {{ {body} }}')


def test_no_case_is_left_out(cases):
    assert sorted(path.parent.name for path in cases.glob("more-compilers/*/case.json")) == CASES


@pytest.mark.parametrize(
    ("name", "embedded"),
    [
        pytest.param(name, embedded, marks=pytest.mark.slow if embedded and name in SAMPLE else pytest.mark.full)
        for name in CASES
        for embedded in (False, True)
    ],
)
def test_a_bug_gives_its_stage_its_culprit_and_a_confirmed_reproducer(cases, name, embedded):
    case = json.loads((cases / "more-compilers" / name / "case.json").read_text())
    source, args = opened(cases / "more-compilers" / name, embedded)
    (culprit,) = irrun.find_culprits(source, args, backend=deployed.backend(case["backend"]), progress=False)
    assert culprit.outcome.stage == case["stage"] and (case["message"] or "expected") in culprit.outcome.message
    assert [op for op in culprit.ops if op in case["culprit_ops"]] == case["culprit_ops"]
    assert len(culprit.program.nodes) <= len(case["culprit_ops"]) + sum(n.role != "op" for n in culprit.program.nodes)
    assert culprit.confirmed, culprit.note
    (package,) = set(case["versions"]) - {"torch", "onnx"}
    assert culprit.outcome.versions[package] == case["versions"][package]


@pytest.mark.full
@pytest.mark.parametrize("name", CASES)
def test_a_bug_is_worked_around_or_it_says_what_was_tried(cases, name):
    source, args = opened(cases / "more-compilers" / name)
    fixed = irrun.work_around(source, args, backend=deployed.backend(name.partition("-")[0]), progress=False)
    if name in UNCURED:
        assert not fixed.ok and fixed.tried and not fixed.changes, fixed.summary
    else:
        assert fixed.ok and fixed.changes, fixed.summary


class Mixed(nn.Module):
    """It takes a keyword, writes an input, and gives several dtypes in a dict."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, counts, *, shift):
        x.add_(1)
        return {"y": self.linear(x) + shift, "counts": counts * 2, "half": x.bfloat16(), "positive": x > 1.5}


@pytest.mark.full
@each_backend
def test_the_users_own_call_is_right_also_at_other_sizes(name):
    torch.manual_seed(0)
    args, kwargs = (torch.randint(0, 4, (5, 4)) / 4, torch.arange(3)), {"shift": torch.rand(3)}
    shapes = {"x": {0: torch.export.Dim("batch", max=64)}, "counts": None, "shift": None}
    with torch.no_grad():
        outcome = irrun.check(
            Mixed().eval(), args, kwargs=kwargs, dynamic_shapes=shapes, backend=deployed.backend(name)
        )
    assert outcome.ok, outcome.message
    assert "your own" in outcome.covered[0] and "then" in outcome.covered[1]


@pytest.mark.slow
@on_onnx
def test_an_onnx_model_with_an_unread_input_a_scalar_and_a_shape(name):
    signature = "(float[2] unread, float[n, 3] x, float s) => (float[n, 3] y, int64[2] size)"
    model = parsed(signature, "y = Mul(x, s) size = Shape(y)")
    args = np.ones(2, "f"), np.arange(6, dtype="f").reshape(2, 3), np.array(3, "f")
    outcome = irrun.check(model, args, backend=deployed.backend(name))
    assert outcome.ok, outcome.message


@pytest.mark.slow
def test_openvino_is_judged_at_the_precision_that_it_reports():
    model = parsed("(double[8] x) => (double[8] y)", "h = Exp(x) y = Mul(h, x)")
    outcome = irrun.check(model, (np.linspace(0.1, 1, 8),), backend=deployed.backend("openvino", config=FLOAT32))
    assert outcome.ok and "openvino computes in float32 here" in outcome.message
    assert not irrun.check(model, (np.linspace(0.1, 1, 8),), backend=deployed.backend("openvino", rtol=1e-12, atol=0))


@pytest.mark.slow
def test_a_reproducer_for_openvino_never_loads_its_telemetry(tmp_path):
    backend = deployed.backend("openvino")
    (culprit,) = irrun.find_culprits(torch.lgamma, (torch.rand(3),), backend=backend, progress=False)
    assert culprit.outcome.message.startswith("No conversion rule found") and "lgamma" in culprit.outcome.fingerprint
    python, script = reduction_of(culprit).session.runner.python, culprit.save(tmp_path) / "repro.py"
    imports = subprocess.run([python, "-X", "importtime", script], capture_output=True, text=True).stderr
    assert "openvino.tools.ovc.telemetry_stub" in imports and "openvino_telemetry.main" not in imports


@pytest.mark.full
def test_two_missing_kernels_of_executorch_are_two_culprits():
    def model(x):
        return x.sort().values, x.cummax(0).values

    found = list(
        irrun.find_culprits(model, (torch.rand(3, 2),), backend=deployed.backend("executorch"), progress=False)
    )
    assert sorted(each.ops[0] for each in found) == ["aten.cummax.default", "aten.sort.default"]
    (unsorted,) = (each for each in found if each.outcome.stage == "load")
    assert unsorted.outcome.message.startswith("kernel 'aten::sort.values' not found") and unsorted.confirmed


@pytest.mark.full
def test_executorch_without_xnnpack_gets_the_tanh_form_of_gelu_right():
    model, x = nn.GELU("tanh"), torch.linspace(-4, 4, 64)
    (culprit,) = irrun.find_culprits(model, (x,), backend=deployed.backend("executorch"), progress=False)
    assert "Turning XNNPACK off cures it: `partitioner=[]`" in culprit.explain()


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "op", "beside"),
    [
        ("openvino-uint8-subtract", "openvino.Subtract", "openvino."),
        ("executorch-gelu-tanh", "xnnpack.gelu", "xnnpack."),
        ("tvm-integer-times-float", "relax.multiply", "relax."),
    ],
)
def test_a_culprit_shows_what_it_was_lowered_to(cases, name, op, beside):
    source, args = opened(cases / "more-compilers" / name)
    (culprit,) = irrun.find_culprits(source, args, backend=deployed.backend(name.partition("-")[0]), progress=False)
    ops = [node.op for node in culprit.lowered.nodes]
    assert op in ops and all(each.startswith(beside) for each in ops) and not culprit.lowered.problems
    assert len(culprit.lowered.entry.inputs) == len(culprit.program.entry.inputs)
    assert f"`{op}`" in culprit.explain()


@pytest.mark.slow
def test_tvm_names_the_pass_that_raises(cases):
    source, args = opened(cases / "more-compilers/tvm-empty-slice")
    assert irrun.find_pass(source, args, backend=deployed.backend("tvm")).name == "LegalizeOps"


@pytest.mark.full
@each_backend
def test_every_switch_is_an_option_that_the_compiler_takes(name):
    from irrun._compilers.backend import for_format, switches_of, with_options

    program = irrun.load(nn.Linear(4, 3).eval(), (torch.rand(2, 4),))
    backend = for_format(deployed.backend(name), "aten")
    switches = list(switches_of(backend, program))
    assert switches
    for switch in switches:
        outcome = irrun.check(program, backend=with_options(backend, **switch.options))
        assert outcome.ok, (switch, outcome.message)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("openvino", {"config": {"NO_SUCH": 1}}, "does not take this config"),
        ("openvino", {"device": "NPU"}, "no such device"),
        ("tvm", {"target": "no-such"}, "no-such"),
        ("tvm", {"config": {"no.such": 1}}, "no.such"),
    ],
)
def test_what_the_compiler_lacks_is_not_its_fault(name, options, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.check(parsed("(float[2] x) => (float[2] y)", "y = Neg(x)"), backend=deployed.backend(name, **options))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("openvino", {"device": "AUTO"}, "one device of OpenVINO"),
        ("openvino", {"config": ["f32"]}, "config is a dict"),
        ("executorch", {"partitioner": ["coreml"]}, r"or \[\] for the portable kernels"),
        ("tvm", {"disabled_passes": "LegalizeOps"}, "list of strings"),
        ("tvm", {"target": 3}, "target is a name"),
    ],
)
def test_bad_options_are_refused(name, options, message):
    with pytest.raises(irrun.IrrunError, match=message):
        irrun.check(irrun.load(nn.Tanh(), (torch.ones(2),)), backend=irrun.backend(name, **options))


@pytest.mark.full
@each_backend
@pytest.mark.parametrize("model", ["ResNet-18", "MiniLM"])
def test_a_pretrained_model_raises_no_false_alarm(name, model):
    import transformers

    import pretrained

    if model == "MiniLM":
        repository = "sentence-transformers/all-MiniLM-L6-v2"
        module = transformers.AutoModel.from_pretrained(repository)
        tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
        kwargs = dict(tokenizer(pretrained.SENTENCES, padding=True, return_tensors="pt"))
    else:
        module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
        kwargs = {"pixel_values": torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))}
    with torch.no_grad():
        found = irrun.compare(module.eval(), kwargs=kwargs, backend=deployed.backend(name))
    assert found.ok and found.table.verdict.isin(["agrees", "rounding"]).sum() > 60, found.summary
