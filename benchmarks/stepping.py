"""How soon Python answers a step, a jump and a look at the source. Run as `python benchmarks/stepping.py`."""

import random
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import irrun
from irrun._frontend import Subject
from irrun_widgets._panes.source import SourcePane
from irrun_widgets._panes.stepper import StepperPane
from irrun_widgets._workspace import Workspace

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import pretrained

OPS = 50_000


def report(label, actions, settle=lambda: None):
    times = []
    for action in actions:
        started = time.perf_counter()
        action()
        times.append((time.perf_counter() - started) * 1e3)
        settle()
    print(f"| {label} | {statistics.median(times):.2f} | {max(times):.2f} |")


def measure(name, program):
    workspace = Workspace(Subject(program))
    pane, source, stepper = StepperPane(workspace), SourcePane(workspace), irrun.step(program)
    nodes = random.Random(0).sample(program.nodes, 100)

    def click(node):
        workspace.select(node.name)
        workspace.wait("engine")
        source.locate()

    workspace.wait()
    report(f"{name}: first look at the source", [source.locate])
    report(f"{name}: Next, to an op that has not run", [partial(pane.move, "next")] * 300, workspace.wait)
    report(f"{name}: run to the end", [stepper.out])
    report(f"{name}: `go_to` any op after that", [partial(stepper.go_to, node) for node in nodes])
    pane.move("out")
    report(f"{name}: the same with both panes", [partial(click, node) for node in nodes], workspace.wait)
    workspace.close()


def main():
    model, kwargs = pretrained.bert()
    chain = "".join(f"  %{i + 1} = stablehlo.negate %{i} : tensor<8xf32>\n" for i in range(OPS))
    text = f"func.func @main(%0: tensor<8xf32>) -> tensor<8xf32> {{\n{chain}  return %{OPS} : tensor<8xf32>\n}}\n"
    print("| Action | Median, ms | Worst, ms |\n| --- | ---: | ---: |")
    measure("BERT-base", irrun.load(model, kwargs=dict(kwargs)))
    measure(f"{OPS:,} StableHLO ops", irrun.load(text))


if __name__ == "__main__":
    main()
