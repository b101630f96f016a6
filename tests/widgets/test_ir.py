"""The debugger and the magics on IR."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
from IPython.core.error import UsageError
from IPython.utils.capture import capture_output

import irrun
from irrun_widgets import _magic
from widgets.driving import call, click_node, current, ipython, move, state, static_svg

X = np.array([1, 2], np.float32)
TEXT = """\
func.func @main(%x: tensor<2xf32>) -> tensor<f32> {
  %0 = call @square(%x) : (tensor<2xf32>) -> tensor<2xf32>
  %1 = call @square(%0) : (tensor<2xf32>) -> tensor<2xf32>
  check.expect_eq_const %1, dense<[1.0, 16.0]> : tensor<2xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %2 = stablehlo.reduce(%1 init: %zero) applies stablehlo.add across dimensions = [0]
      : (tensor<2xf32>, tensor<f32>) -> tensor<f32>
  return %2 : tensor<f32>
}
func.func private @square(%a: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.multiply %a, %a : tensor<2xf32>
  return %0 : tensor<2xf32>
}
"""
FOREIGN = 'func.func @f(%a: !hal.device) {\n  "hal.use"(%a) : (!hal.device) -> ()\n  return\n}'
UNKNOWN = TEXT.replace("stablehlo.multiply %a, %a : tensor<2xf32>", '"toy.odd"(%a) : (tensor<2xf32>) -> tensor<2xf32>')


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    with ipython(tmp_path_factory.mktemp("magic")) as shell:
        shell.user_ns["x"] = X
        shell.run_cell("%load_ext irrun").raise_error()
        yield shell


def run(shell, cell):
    with capture_output():
        shell.run_cell(cell).raise_error()
    return shell.user_ns.pop("kept")


def test_it_steps_and_shows_attributes_source_and_checks():
    debugger = irrun.debug(TEXT, X)
    assert debugger.finding == "The engine ran 5 of 5 ops; 1 of 1 check passed."
    move(debugger, "next", "into")
    click_node(debugger, "@square/%0")  # The call that we are in, not the first.
    assert debugger.stepper.outputs[0].tolist() == [1, 16]
    move(debugger, "next")
    assert current(debugger)["checks"] == [{"passed": True, "text": "✓ check passed"}]
    debugger.stepper.set("%1", 0)
    assert current(debugger)["checks"][0]["text"].startswith("✗ check failed")
    click_node(debugger, "%2")
    op = current(debugger)
    assert op["attributes"] == "dimensions=[0]" and op["location"].endswith(":6") and "stablehlo.reduce" in op["code"]
    json.dumps(debugger.get_state(), allow_nan=False)


def test_it_opens_on_a_failed_check_and_says_what_was_made_up():
    debugger = irrun.debug(TEXT.replace("dense<0.0>", "dense_resource<__elided__>"))
    assert debugger.stepper.node.op == "check.expect_eq_const" and "✗ check failed" in static_svg(debugger)
    assert debugger.finding.startswith("check.expect_eq_const at <text>:4 fails.")
    *_, generated, missing = debugger._frame.state["notes"]
    assert "seeded ones are generated" in generated and "1 missing constant: %zero" in missing


def test_a_program_that_stops_midway_can_still_be_walked():
    debugger = irrun.debug(UNKNOWN, X)
    assert debugger.finding.startswith("The engine stops at toy.odd") and "■ stops here" in static_svg(debugger)
    assert current(debugger)["title"] == "toy.odd" and "no kernel for toy.odd" in current(debugger)["reason"]
    move(debugger, "next")
    assert debugger.selected == "%1" and debugger._workspace.stop.outputs is None
    move(debugger, "back", "back")
    assert (debugger.selected, debugger._workspace.stop.inputs[0].tolist()) == ("%0", [1, 2])


def test_a_program_without_inputs_that_can_be_made_still_draws():
    debugger = irrun.debug(FOREIGN)
    assert debugger.finding.startswith("The engine ran 0 of 1 op.") and "!hal.device" in debugger.finding
    assert "hal.use" in state(debugger, "graph")["svg"]


def test_ops_of_one_name_in_the_text_can_each_be_selected():
    program = irrun.load("""func.func @f() {
      "toy.if"() ({ %0 = "toy.one"() : () -> i1 }, { %0:2 = "toy.two"() : () -> (i1, i1) }) : () -> ()
      %0:2 = "toy.last"() : () -> (i1, i1)
      return
    }""")
    debugger = irrun.debug(program)
    for position, node in enumerate(program.entry.walk()):
        call(debugger, "graph", "select_op", position=position)
        assert current(debugger)["title"] == node.op
    assert debugger.selected == "%0"


def test_a_problem_is_shown_on_its_op():
    debugger = irrun.debug(TEXT.replace("-> tensor<f32> {", "-> tensor<i32> {"), X)
    assert " is invalid. " in debugger.finding and current(debugger)["problems"]
    assert "mark-invalid" in state(debugger, "graph")["svg"]


@pytest.mark.parametrize("verb", [irrun.check, irrun.compare, irrun.find_culprits, irrun.debug])
def test_a_backend_that_does_not_take_the_format_is_refused(verb):
    with pytest.raises(irrun.IrrunError, match="stablehlo programs"):
        verb(TEXT, X, backend="inductor")


def test_the_search_is_not_offered_without_a_backend():
    debugger = irrun.debug(FOREIGN)
    assert not debugger._background.search.possible and debugger.comparison is None
    with pytest.raises(irrun.IrrunError, match="No backend"):
        debugger.find_culprit()


def test_a_cell_takes_arguments_and_an_entry(shell):
    debugger = run(shell, f"%%irrun (x + 1) --entry square -o kept\n{TEXT}")
    assert debugger.stepper.outputs[0].tolist() == [4, 9]


def test_files_with_spaces(shell):
    with open("my model.txt", "w") as file:
        file.write(TEXT)
    np.savez("inputs.npz", X * 2)
    assert run(shell, '%irrun "my model.txt" inputs.npz -o kept').stepper.inputs[0].tolist() == [16, 256]


def test_a_cell_reaches_load_untouched(shell, monkeypatch):
    monkeypatch.setattr(_magic, "debug", lambda source, **_: source)
    text = "...\n>>> $x {x}\nIn [1]: %x = a?\n   ...: !ls \\\n\n\t'''\n"
    assert run(shell, f"\n%%irrun -o kept\n{text}") == text


def test_a_syntax_error_keeps_its_caret(shell):
    with pytest.raises(UsageError) as caught:
        shell.run_cell_magic("irrun", "", TEXT.replace("call @square(%0) :", "call @square(%0] :"))
    place, line, caret = str(caught.value).splitlines()[:3]
    assert ":3:23: " in place and line[caret.index("^")] == "]"


def test_no_framework_is_imported():
    code = f"import irrun, sys; irrun.debug({TEXT!r})._repr_mimebundle_(); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "jax"} & set(modules)


def test_a_debuggers_stepper_has_no_public_name_that_others_lack():
    text = "func.func @main(%x: tensor<f32>) -> tensor<f32> {\n  return %x : tensor<f32>\n}"
    with contextlib.closing(irrun.debug(text)) as debugger:
        assert [name for name in set(dir(debugger.stepper)) - set(dir(irrun.step(text))) if name[0] != "_"] == []
