"""The tensor inspector and the comparison table, beside the plain NumPy and pandas that would do their work.

python benchmarks/inspecting.py
"""

import time
import tracemalloc

import numpy as np

from irrun._frontend import Sheet, Subject
from irrun._verbs.compare.tables import table_of
from irrun._views.heatmaps.inspection import Inspection
from irrun_widgets._panes.tensor import TensorPane
from irrun_widgets._workspace import Workspace

ROWS = 50_000


def measure(label, job):
    times = []
    for _ in range(3):
        started = time.process_time()
        job()
        times.append(time.process_time() - started)
    tracemalloc.start()
    job()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"  {label:<48}{min(times) * 1e3:8.1f} ms CPU{peak / 1e6:8.1f} MB")


def tensors(shape):
    print(f"Two float32 tensors of shape {list(shape)}")
    expected = np.random.default_rng(0).standard_normal(shape, np.float32)
    actual = expected * np.float32(1 + 1e-6)

    def opened():
        pane = TensorPane(Workspace(Subject(result=Inspection(actual, expected))))
        pane.draw(100, 130)
        return pane

    def plain():
        a, b = actual.astype(np.float64), expected.astype(np.float64)
        return [(np.histogram(each, 48), each.mean(), np.abs(each).argmax()) for each in (a, b, a - b)]

    measure("first picture, with statistics and histograms", opened)
    measure("NumPy: the statistics and histograms alone", plain)
    pane = opened()
    measure("another picture", lambda: pane.draw(100, 130))
    measure("hover", lambda: pane.probe("difference", 5, 5, 100, 130))
    measure("go to the worst element", lambda: (pane.go_to(), pane.draw(100, 130)))


def table():
    print(f"A table of {ROWS:,} rows")
    errors = np.random.default_rng(0).random(ROWS) * 1e-6
    same = {"op": "aten.add.Tensor", "shape": (2, 8), "dtype": "float32", "verdict": "agrees", "note": "", "source": ""}
    frame = table_of(
        {**same, "name": f"add_{row}", "module": f"layers.{row // 40}", "error": error, "accumulated": error}
        for row, error in enumerate(errors)
    )

    def opened():
        sheet = Sheet(frame)
        return sheet.plot(), list(map(sheet.width, sheet.columns)), sheet.window(0, 300, sheet.columns)

    sheet = Sheet(frame)
    measure("open, with the plot and the first rows", opened)
    measure("scroll", lambda: sheet.window(25_000, 300, sheet.columns))
    measure("sort by error", lambda: sheet.arrange("", [], "error", True))
    measure("pandas: sort by error", lambda: frame.sort_values("error", ascending=False))
    measure("sort by name", lambda: sheet.arrange("", [], "name", False))
    measure("first filter", lambda: Sheet(frame).arrange("layers.12", [], None, False))
    measure("next filter", lambda: sheet.arrange("layers.12", [], None, False))
    measure("pandas: filter on one column", lambda: frame[frame["module"].str.contains("layers.12", regex=False)])


if __name__ == "__main__":
    tensors((1, 128, 3072))
    tensors((10, 1000, 1000))
    table()
