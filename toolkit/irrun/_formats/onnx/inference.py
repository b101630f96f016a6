"""Ask the onnx package for the types that a model leaves out, and for what is wrong with its nodes."""

from __future__ import annotations

from collections import defaultdict

from onnx import ModelProto

from ..._graph.program import Program
from . import native
from .graphs import Findings
from .rebuild import outline
from .walk import graphs_in


def examine(program: Program) -> Findings:
    """Nothing, where it cannot cope: the model still loads and runs."""
    try:
        data, found = native.call("examine", outline(program).SerializeToString())
    except (native.Failure, OSError):
        return Findings()
    graphs = graphs_in(ModelProto.FromString(data))
    types = {each.name: each.type for graph in graphs for each in (*graph.input, *graph.value_info, *graph.output)}
    problems = defaultdict(list)
    for name, problem in found:
        problems[name].append(problem)
    return Findings(types, problems)
