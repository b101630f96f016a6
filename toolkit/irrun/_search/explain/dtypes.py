from ..._graph import analysis
from ..._graph.program import Program


def dtypes_in(program: Program) -> list[str]:
    return analysis.dtypes_in(program.entry)
