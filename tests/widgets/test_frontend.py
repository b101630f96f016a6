"""What the widgets show is there as plain values, without them."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import irrun
import irrun_widgets
from irrun import _frontend
from irrun._frontend import Evidence, Pipeline, Search, Subject

TEXT = """func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
  %0 = stablehlo.abs %x : tensor<2xf32>
  %1 = stablehlo.negate %0 : tensor<2xf32>
  return %1 : tensor<2xf32>
}"""


def test_the_interface_has_just_the_names_that_the_widgets_use():
    trees = [ast.parse(file.read_bytes()) for file in Path(irrun_widgets.__file__).parent.rglob("*.py")]
    imports = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    used = {alias.name for node in imports if node.module == "irrun._frontend" for alias in node.names}
    assert used == {name for name, value in vars(_frontend).items() if callable(value)}


def test_a_program_is_run_stepped_and_described_with_no_widget_loaded():
    script = f"""
import contextlib, json, sys
import numpy as np
from irrun._frontend import Evidence, StepSession, Subject
assert "pandas" not in sys.modules
subject = Subject.open({TEXT!r}, np.float32([1, -2]), None, {{}})
stop = StepSession(subject.program, contextlib.nullcontext, print, dict).follow(subject.node("%1"))
finding = Evidence.of_run(subject.program).finding(subject, [], searching=False)
assert not {{"irrun_widgets", "IPython", "torch"}} & set(sys.modules)
print(json.dumps([str(finding), stop.details["title"], stop.rows()["outputs"][0]["first"]]))
"""
    shown = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert shown == ["The engine ran 2 of 2 ops.", "stablehlo.negate", "-1, -2"]


def test_a_search_goes_one_culprit_at_a_time_on_the_callers_thread():
    tool = irrun.backend("command", argv=["sh", "-c", '! grep negate "$0"', "{program}"])
    subject, found = Subject.open(TEXT, None, tool, {}), []
    search = Search(subject)
    assert search.prepare(lambda: None) and search.advance(found.append) == ("", False)
    assert [culprit.ops for culprit in found] == [["stablehlo.negate"]] and search.finished == 1
    assert "cannot compile stablehlo.negate" in str(Evidence().finding(subject, found, searching=False))
    assert not search.prepare(lambda: None) and search.advance(found.append)[1] and len(found) == 1
    search.release()


def test_a_lone_function_calls_the_others_as_they_were_last_dumped():
    main = TEXT.replace("stablehlo.negate %0 : tensor<2xf32>", "call @f(%0) : (tensor<2xf32>) -> tensor<2xf32>")
    callee = TEXT.replace("@main", "private @f")
    texts = [callee, callee.replace("negate", "sqrt"), main, callee.replace("negate", "floor")]
    log = "".join(f"// -----// IR Dump After P (p) //----- //\n{text}\n\n" for text in texts)
    pipeline = Pipeline(Subject.open(log, None, None, {}))
    assert irrun.run(pipeline.dumps[2].program, np.float32([4, -9])).outputs[0].tolist() == [2, 3]
