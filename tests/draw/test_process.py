"""The warm Graphviz process."""

import itertools
import json
from contextlib import closing

import psutil
import pytest

from irrun._views.drawing.layout import Graphviz


def names(answer):
    return [each["name"] for each in json.loads(answer)["objects"]]


def test_one_process_serves_many_layouts_outlives_its_failures_and_ends_when_closed():
    with closing(Graphviz(60)) as graphviz:
        assert names(graphviz.run("digraph { a1 -> b1 }")) == ["a1", "b1"]
        first = graphviz.start()
        assert names(graphviz.run("digraph {\n a2 -> b2\n}")) == ["a2", "b2"]
        assert graphviz.start() is first
        with pytest.raises(OSError, match="without an answer"):
            graphviz.run("digraph {")

        graphviz.seconds = 0.05
        dense = "; ".join(f"n{a} -> n{b}" for a, b in itertools.combinations(range(120), 2))
        slow = graphviz.start()
        with pytest.raises(TimeoutError):
            graphviz.run(f"digraph {{ {dense} }}")
        assert slow.poll() is not None

        graphviz.seconds = 60
        assert names(graphviz.run("digraph { a3 -> b3 }")) == ["a3", "b3"]
        last = graphviz.start().pid
    assert not psutil.pid_exists(last)
