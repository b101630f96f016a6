"""Finding and explaining a culprit of IR, by the debugger's buttons."""

import time

import irrun
from widgets.driving import click

TEXT = """\
func.func @main(%x: tensor<2xf16>) -> tensor<2xf16> {
  %0 = call @inner(%x) : (tensor<2xf16>) -> tensor<2xf16>
  %1 = stablehlo.abs %0 : tensor<2xf16>
  return %1 : tensor<2xf16>
}
func.func private @inner(%a: tensor<2xf16>) -> tensor<2xf16> {
  %0 = stablehlo.negate %a : tensor<2xf16>
  return %0 : tensor<2xf16>
}
"""
TOOL = """
if [ -e "$1" ]; then touch "$1.seen"; sleep 600; fi
if grep -q "negate.*f16" "$0"; then echo "error: no"; exit 1; fi
"""


def test_explain_can_be_stopped_and_leaves_the_cursor_and_the_search_alone(tmp_path):
    hang = tmp_path / "hang"
    debugger = irrun.debug(TEXT, backend=irrun.backend("command", argv=["sh", "-c", TOOL, "{program}", str(hang)]))
    assert debugger.find_culprit().ops == ["stablehlo.negate"]
    (card,) = debugger._findings
    assert debugger.selected == "@inner/%0" and "mark-culprit" in debugger._svg
    assert card["explanation"] is None and "stablehlo.negate" in card["code"]

    hang.touch()
    click(debugger, "explain", index=0)
    while not hang.with_suffix(".seen").exists() and debugger._progress["running"]:
        time.sleep(0.05)
    assert debugger._progress["button"] == {"label": "Stop", "action": "stop", "disabled": False}
    click(debugger, "stop")
    debugger._search.wait()
    assert debugger._findings[0]["explanation"] is None and debugger._progress["status"].startswith("Stopped")

    hang.unlink()
    debugger.selected = "%1"
    click(debugger, "explain", index=0)
    debugger._search.wait()
    assert debugger._findings[0]["explanation"]["sentences"][0][0].startswith("Depends on the dtype float16")
    assert debugger.selected == "%1" and debugger._progress["button"]["label"] == "Find next culprit"
    assert "Depends on the dtype" in debugger._static_bundle()["text/html"]
    debugger.close()
