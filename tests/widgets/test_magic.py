"""`%irrun` in a real IPython shell."""

import numpy as np
import pytest
import torch
from IPython.core.error import UsageError
from IPython.utils.capture import capture_output

import irrun
from irrun_widgets import _magic
from irrun_widgets._magic import _FLAGS, _OPTIONS
from widgets.driving import ipython

SETUP = """
%load_ext irrun
import irrun, torch

class Net(torch.nn.Module):
    def forward(self, x, y=None, *, mask=None):
        x = x if y is None else x - y
        return (x if mask is None else x * mask).erf()

def no_erf(program, example_inputs):
    if "erf" in program.code:
        raise NotImplementedError("no erf here")
    return program

model, x, y, m = Net(), torch.tensor([1.0, 2.0]), torch.tensor([5.0, 7.0]), torch.tensor([0.0, 1.0])
nets = {"a b": model}
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with ipython(tmp_path_factory.mktemp("magic")) as shell:
        shell.run_cell(SETUP, store_history=True).raise_error()
        torch.export.save(torch.export.export(shell.user_ns["model"], (shell.user_ns["x"],)), "model.pt2")
        np.savez("inputs.npz", x=np.array([3, 4], np.float32))
        np.save("a.npy", np.float32([3, 4]))
        torch.save(shell.user_ns["y"], "b.pt")
        yield shell


def run(shell, line):
    with capture_output() as captured:
        shell.run_cell(f"%irrun -o kept {line}").raise_error()
    return shell.user_ns.pop("kept"), captured.outputs


@pytest.mark.parametrize(
    ("line", "first_inputs"),
    [
        ("model x", [[1, 2]]),
        ("model x y  # a comment, isn't it", [[1, 2], [5, 7]]),
        ("model (y, x)", [[5, 7], [1, 2]]),
        ("model x, -y --device cpu", [[1, 2], [-5, -7]]),
        ("nets['a b'] x[:1] mask=(m + 1)", [[1], [1, 2]]),
        ("model {'x': y}", [[5, 7]]),
        ("model.pt2", [[1, 2]]),
        ("./model.pt2 y", [[5, 7]]),
        ("'model.pt2' --inputs=inputs.npz", [[3, 4]]),
        ("model --inputs inputs.npz", [[3, 4]]),
        ("model --inputs a.npy -i b.pt", [[3, 4], [5, 7]]),
        ("model --inputs y=a.npy --inputs x=b.pt", [[5, 7], [3, 4]]),
        ("model -i y -i a.npy", [[5, 7], [3, 4]]),
        ('model --input="2xf32=8 9" --input=2xf32=6,5', [[8, 9], [6, 5]]),
        ("model.pt2 --input=@a.npy", [[3, 4]]),
        ("model b.pt a.npy", [[5, 7], [3, 4]]),
        ("model x mask=a.npy", [[1, 2], [3, 4]]),
    ],
)
def test_sources_and_arguments(shell, line, first_inputs):
    debugger, (output,) = run(shell, line)
    assert [value.tolist() for value in debugger.stepper.inputs] == first_inputs
    assert output.data["text/plain"] == repr(debugger)
    assert not debugger._background.running


def test_a_line_of_a_cell_is_named_by_its_cell(shell):
    debugger, _ = run(shell, "model x --dynamic-shapes [{0: torch.export.Dim('n')}]")
    assert debugger.stepper.node.origin.location == "In[1]:7"
    assert debugger.program.entry.inputs[0].type.is_dynamic


@pytest.mark.slow
def test_one_cell_gives_the_culprit(shell):
    debugger, (output,) = run(shell, "model x y --backend no_erf --wait")
    assert output.data["text/plain"] == "<Debugger of Net: 2 ops, culprit aten.erf.default (compile)>"
    assert "no erf here" in debugger._repr_mimebundle_()[0]["text/html"]


def test_a_backend_is_a_name_or_an_expression():
    made = irrun.backend("inductor")
    names = {"onnxruntime": np, "made": made, "all": [made]}
    words = ["litert", "onnxruntime", "made", "all[0]", "'litert'"]
    assert [_magic._backend(word, names) for word in words] == ["litert", "onnxruntime", made, made, "litert"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "Name a model or a file"),
        ("modle x", "name 'modle' is not defined"),
        ("model x[9]", "IndexError"),
        ("model x + 1", "in brackets"),
        ("model (x, y", "never closed"),
        ("model 'x", "never closed"),
        ("model", "missing a required argument"),
        ("Net x", "Pass an instance"),
        ("missing.pt2", "Cannot read missing.pt2"),
        ("model --inputs missing.npz", "missing.npz"),
        ("model x --inputs inputs.npz", "not both"),
        ("model x missing.safetensors", "missing.safetensors: No such file"),
        ("model x --entry a --entry b", "given twice"),
        ("model x --backend", "--backend needs a value"),
        ("model x --backend --wait", "--backend needs a value"),
        ("model x --backend lite", "Did you mean 'litert'"),
        ("model x --backend x[0]", "is a Tensor"),
        ("model x --backnd litert", "Did you mean --backend"),
        ("model x backend=litert", "Write --backend litert"),
        ("model x mask=m mask=m", "given twice"),
        ("model x --device tpu", "tpu"),
        ("model x --wait=1", "takes no value"),
        ("model x --rtol x", "needs a number"),
        ("model x --atol=-1", "not negative"),
        ("model x --reference lite", "Did you mean 'litert'"),
        ("irrun.run(model,(x,)) x", "shown as it is"),
        ("[model]", "list of pass dumps"),
        ("model x -o 1x", "name of a variable"),
        ("model x torch.ones(3)", "fails in eager PyTorch"),
    ],
)
def test_a_mistake_is_one_line(shell, line, message):
    with pytest.raises(UsageError, match=message) as caught:
        shell.run_line_magic("irrun", line)
    assert "\n" not in str(caught.value)


def test_a_result_and_a_tolerance(shell):
    assert run(shell, "irrun.compare(model, (x,))")[0].comparison.ok
    assert run(shell, "model x --rtol 1e-2 --atol=0")[0]._workspace.subject.tolerance.rtol == 1e-2


def test_running_a_cell_again_closes_the_debugger_that_has_no_name(shell, monkeypatch):
    opened = []
    monkeypatch.setattr(_magic, "display", opened.append)
    program = shell.user_ns["program"] = irrun.load("func.func @f() { return }")
    for cell, execution, line in [("a", "1", ""), ("a", "1", ""), ("a", "1", "-o it"), ("b", "2", ""), ("a", "3", "")]:
        request = {"metadata": {"cellId": cell}, "header": {"msg_id": execution}}
        monkeypatch.setattr(shell, "parent_header", request, raising=False)
        shell.run_line_magic("irrun", f"program {line}")
    assert [each._workspace.closed for each in opened] == [True, True, False, False, False]
    assert opened[2].program.entry is program.entry


def test_the_help_names_every_option(shell):
    text = shell.object_inspect_text("%irrun")
    assert [option for option in _FLAGS + _OPTIONS if f" {option} " not in text] == []
