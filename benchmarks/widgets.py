"""How soon the debugger answers, measured in Chromium against a real JupyterLab. Run as `python benchmarks/widgets.py`.

A step or click is timed from the browser's input event to the frame in which both the Op tab and the graph show the new
op. A first picture is timed from the command that runs the cell, with the program already loaded.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parents[1] / "tests"
sys.path[0] = str(TESTS)  # In this folder, `widgets` would be this file.
from widgets.lab import running_lab  # noqa: E402

SETUP = f"""
import sys, irrun, irrun_widgets
sys.path.insert(0, {str(TESTS)!r})

def bert():
    import pretrained
    model, kwargs = pretrained.bert()
    return irrun.load(model, (), kwargs=dict(kwargs))

def flat(count):
    type = "tensor<4xf32>"
    ops = [f"%{{n + 1}} = stablehlo.{{('add', 'maximum', 'multiply')[n * n // 7 % 3]}} %{{n}}, %{{max(n - 3, 0)}} : {{type}}"
           for n in range(count)]
    return irrun.load("\\n".join([f"func.func @main(%0: {{type}}) -> {{type}} {{{{", *ops, f"return %{{count}} : {{type}} }}}}"]))
"""  # noqa: E501
PROGRAMS = {"BERT-base": "bert()", "5,000 flat ops": "flat(5_000)", "50,000 flat ops": "flat(50_000)"}

RUN = """async (index) => {
  window.jupyterapp.shell.currentWidget.content.activeCellIndex = index;
  await window.jupyterapp.commands.execute("notebook:run-cell");
}"""
FIRST_PICTURE = """async () => {
  window.jupyterapp.shell.currentWidget.content.activeCellIndex = 1;
  const started = performance.now();
  window.jupyterapp.commands.execute("notebook:run-cell");
  while (!document.querySelector('[data-pane="graph"] :is(.op, .fold)')) await new Promise(requestAnimationFrame);
  return performance.now() - started;
}"""
ROUND_TRIP = """async () => {
  const started = performance.now();
  await window.jupyterapp.shell.currentWidget.sessionContext.session.kernel.requestKernelInfo();
  return performance.now() - started;
}"""
ARM = """(event) => {
  const shown = () => [
    document.querySelector(".irrun-stepper-facts code")?.textContent,
    document.querySelector('[data-pane="graph"] .irrun-current')?.dataset.op,
  ];
  const before = shown();
  window.answered = new Promise((resolve) => window.addEventListener(event, async ({ timeStamp }) => {
    while (shown().some((each, index) => each === undefined || each === before[index])) {
      if (performance.now() - timeStamp > 30000) return resolve(Infinity);
      await new Promise(requestAnimationFrame);
    }
    resolve(performance.now() - timeStamp);
  }, { once: true, capture: true }));
}"""
IN_SIGHT = """() => [...document.querySelectorAll('[data-pane="graph"] .node[data-op]:not(.irrun-current)')]
  .map((node) => [node, node.getBoundingClientRect()])
  .map(([node, box]) => [node, box.x + box.width / 2, box.y + box.height / 2])
  .filter(([node, x, y]) => node.contains(document.elementFromPoint(x, y)))
  .map(([_, x, y]) => [x, y])"""


def report(label, times):
    times = sorted(times)
    print(f"| {label} | {statistics.median(times):,.0f} | {times[len(times) * 95 // 100]:,.0f} | {times[-1]:,.0f} |")


def timed(page, event, act):
    page.wait_for_timeout(100)  # As a person would, and so that the graph has stopped moving.
    page.evaluate(ARM, event)
    act()
    return page.evaluate("window.answered")


def click_a_node(page, turn):
    page.wait_for_timeout(300)
    places = page.evaluate(IN_SIGHT)
    return timed(page, "pointerup", lambda: page.mouse.click(*places[-1 - turn % min(2, len(places))]))


def measure(lab, name, count):
    lab.write(f"{name[:5]}.ipynb", f"{SETUP}\nprogram = {PROGRAMS[name]}", "irrun.debug(program)")
    page = lab.open(f"{name[:5]}.ipynb", height=1800)
    page.evaluate(RUN, 0)
    report(f"{name}: a round trip to the kernel, for scale", [page.evaluate(ROUND_TRIP) for _ in range(20)])
    report(f"{name}: first picture", [page.evaluate(FIRST_PICTURE)])
    page.locator(".irrun-head-work").wait_for(state="hidden", timeout=0)
    page.locator(".irrun-head-sentence").click()
    report(f"{name}: Next", [timed(page, "keydown", lambda: page.keyboard.press("n")) for _ in range(count)])
    report(f"{name}: Back", [timed(page, "keydown", lambda: page.keyboard.press("b")) for _ in range(count // 4)])
    report(f"{name}: a click in the graph", [click_a_node(page, turn) for turn in range(count // 4)])
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    page.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=f"any of: {'; '.join(PROGRAMS)}")
    parser.add_argument("--steps", type=int, default=120)
    options = parser.parse_args()
    if unknown := set(options.programs) - set(PROGRAMS):
        parser.error(f"no program {unknown.pop()!r}")
    print("| Milliseconds | Median | 95th percentile | Worst |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, running_lab(Path(folder)) as lab:
        for name in options.programs or PROGRAMS:
            measure(lab, name, max(options.steps, 4))


if __name__ == "__main__":
    main()
