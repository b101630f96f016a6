"""Graphs as PyTorch prints them. Each text comes from torch itself, and the oracle is the graph that it printed."""

import io
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo.repro.after_aot import save_graph_repro
from torch.fx.experimental.proxy_tensor import make_fx

import irrun

pytestmark = pytest.mark.filterwarnings("ignore:.*(stand-ins|dynamic sizes|text ends)")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU("tanh"))

    def forward(self, x):
        y = self.layers(x).flatten(1)
        top, where = y.masked_fill(y < 0, -torch.inf).topk(2)
        return torch.einsum("ij,kj->ik", y, y) + torch.arange(x.shape[0] * 2)[::2].float(), top, where


class Branching(nn.Module):
    def forward(self, x):
        with torch.no_grad():
            y = x * 2
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos() + 1, (y,))


X = torch.randn(2, 3, 5, 5, generator=torch.Generator().manual_seed(0))


def exported(**options):
    torch.manual_seed(0)
    return torch.export.export(Net().eval(), (X,), **options)


def flat_arguments(program):
    specs = program.graph_signature.input_specs
    return tuple(X if spec.target is None else program.state_dict[spec.target].detach() for spec in specs)


def readable(module, **options):
    return module.print_readable(print_output=False, **options)


def repro(module, args):
    save_graph_repro(text := io.StringIO(), module, args, "inductor")
    return text.getvalue()


def assert_computes(program, expected):
    for ours, theirs in zip(irrun.run(program).outputs, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


PRINTS = {
    "readable": lambda module, _: readable(module),
    "with strides": lambda module, _: readable(module, include_stride=True, include_device=True),
    "coloured": lambda module, _: readable(module, colored=True),
    "expanded": lambda module, _: readable(module, expanded_def=True),
    "on a GPU": lambda module, _: readable(module, include_device=True).replace("cpu", "cuda:0"),
    "code": lambda module, _: module.code,
    "graph": lambda module, _: str(module.graph),
    "repro": repro,
    "quoted": lambda module, _: f"It fails:\r\n```python\r\n{readable(module)}```".replace("\n", "\n> "),
    "padded": lambda module, _: readable(module).replace("\n", "  \n"),
    "unindented": lambda module, _: "\n".join(map(str.strip, readable(module).splitlines())),
}


@pytest.mark.parametrize("decomposed", [False, True])
@pytest.mark.parametrize("form", PRINTS)
def test_a_print_computes_what_its_graph_does(form, decomposed):
    whole = exported().run_decompositions() if decomposed else exported()
    module, args = whole.graph_module, flat_arguments(whole)
    program = irrun.load(PRINTS[form](module, args), args)
    assert_computes(program, module(*args))
    assert {node.name for node in program.nodes} <= {node.name for node in module.graph.nodes}


@pytest.mark.parametrize("form", ["readable", "repro"])
def test_a_typed_print_needs_no_arguments(form):
    program = irrun.load(PRINTS[form](exported().graph_module, flat_arguments(exported())))
    assert program.inputs_generated and np.isfinite(irrun.run(program).outputs[0]).all()
    assert irrun.compare(program).ok


@pytest.mark.parametrize("show", [str, lambda program: str(program.graph)])
def test_an_input_that_is_named_as_a_built_in(show):
    program = irrun.load(show(torch.export.export(nn.Sequential(nn.Tanh()), (X,))), {"input": X})
    assert_computes(program, [X.tanh()])


def test_an_untyped_print_asks_for_arguments():
    with pytest.raises(irrun.IrrunError, match="does not give the type of p_layers_0_weight"):
        irrun.load(str(exported().graph))


@pytest.mark.parametrize("show", [str, lambda program: readable(program.module())])
def test_weights_are_missing_constants(show):
    program = irrun.load(show(exported()), (X,))
    assert [value.name for value in program.entry.inputs] == ["x"] and len(program.missing) == 6
    assert program.nodes[0].origin.file and irrun.compare(program).ok


def test_dynamic_sizes_follow_the_arguments_or_their_range():
    text = str(exported(dynamic_shapes=[{0: torch.export.Dim("batch", min=2, max=3)}]))
    assert irrun.run(text).outputs[0].shape == (3, 3)
    program = irrun.load(text, (X,))
    assert irrun.run(program).outputs[0].shape == (2, 2) and any("are fixed at s" in each for each in program.notes)


@pytest.mark.parametrize("x", [X.abs(), -X.abs()])
def test_subgraphs(x):
    assert_computes(irrun.load(str(torch.export.export(Branching(), (X,))), (x,)), [Branching()(x)])


def test_a_repro_script_with_a_size_and_a_buffer():
    module = make_fx(lambda n, x: x.view(n, -1) + torch.tensor([1.0, 2.0]), tracing_mode="symbolic")(3, torch.ones(6))
    program = irrun.load(repro(module, (3, torch.ones(6))), (3, torch.zeros(6)))
    assert irrun.run(program).outputs[0].tolist() == [[1, 2]] * 3 and not program.missing


def test_a_text_that_is_cut_short_keeps_its_whole_lines():
    text = readable(exported().graph_module)
    program = irrun.load(text[: text.index("aten.flatten") + 30])
    assert [node.name for node in program.nodes] == ["conv2d", "batch_norm", "gelu"] and "ends before" in program.notes[
        0
    ]


def test_a_culprit_is_found_in_a_print():
    def wrong_gelu(program, _):
        has_gelu = any("aten.gelu" in str(node.target) for node in program.graph.nodes)
        return lambda *args: [each + has_gelu for each in program(*args)]

    (culprit,) = irrun.find_culprits(str(exported()), backend=wrong_gelu)
    assert [node.name for node in culprit.program.nodes] == ["gelu"]


@pytest.mark.slow
def test_a_log_has_its_graphs_and_inductor_takes_them():
    code = (
        "import torch; torch.compile(lambda x: x.sin() @ x.T, backend='aot_eager')(torch.ones(2, 3).requires_grad_())"
    )
    environ = {**os.environ, "TORCH_LOGS": "aot_graphs"}
    log = subprocess.run([sys.executable, "-c", code], env=environ, capture_output=True, text=True, check=True).stderr
    forward, backward = irrun.load_all(log)
    assert "aten.sin.default" in {n.op for n in forward.nodes} and "aten.cos.default" in {n.op for n in backward.nodes}
    irrun.check(forward).assert_ok()


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("y = __import__('pathlib').Path('{0}').touch()", "graphs of ATen ops"),
        ("y = torch.ops.aten.add.Tensor(x, open('{0}', 'w'))", "neither a value of the graph nor a literal"),
        ("y = torch.ops.aten.from_file.default('{0}', True, 4)", "not one of torch's tensor ops"),
        ("y = torch.ops.load_library('{0}')", "not one of torch's tensor ops"),
        ("import os", "only assignments and a return"),
        ("y = torch.ops.aten.mm.default(x, x)", "PyTorch refuses these operands"),
        ("y = x.relu()", "TORCH_LOGS=aot_graphs"),
        ("y = x + x", "TORCH_LOGS=aot_graphs"),
    ],
)
def test_nothing_in_the_text_is_run(line, error, tmp_path):
    text = f'def forward(self, x: "f32[2]"):\n z = torch.ops.aten.neg.default(x)\n {line}\n return (y,)\n'
    with pytest.raises(irrun.IrrunError, match=rf"<text>:3:1: .*{error}"):
        irrun.load(text.format(tmp_path / "made"))
    assert not (tmp_path / "made").exists()


def test_formats_that_are_not_read_are_named(tmp_path):
    onnxruntime, jax = pytest.importorskip("onnxruntime"), pytest.importorskip("jax")
    model = irrun.load('<ir_version: 9, opset_import: ["" : 18]>\ng (float[2] x) => (float[2] y) { y = Relu(x) }')
    model.save(tmp_path / "m.onnx")
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "m.ort")
    onnxruntime.InferenceSession(tmp_path / "m.onnx", options)
    (tmp_path / "m.pte").write_bytes(b"\x3c\0\0\0ET12eh00" + bytes(99))
    jaxpr = f"{jax.make_jaxpr(lambda x: x * x + 1)(np.ones(2, 'f'))}\n"
    for source, name in ((tmp_path / "m.ort", r"\.ort format"), (tmp_path / "m.pte", "ExecuTorch"), (jaxpr, "a jaxpr")):
        with pytest.raises(irrun.IrrunError, match=name):
            irrun.load(source)
