"""The tests of StableHLO's reference interpreter: each function of each split is a case."""

from conformance import stablehlo_checks, suite

NAME = "stablehlo-interpret"
KNOWN = {}
_TRANSFERS = {f"stablehlo.{name}" for name in ("infeed", "outfeed", "send", "recv")}


def cases():
    return stablehlo_checks.functions(suite.unpacked(NAME), "**/*.mlir")


def run(case):
    program = stablehlo_checks.program_of(suite.unpacked(NAME), case)
    if any(node.op in _TRANSFERS for node in program.entry.walk()):
        return suite.Result("excluded", "needs a host, or a channel between devices")
    return stablehlo_checks.judge(program)
