"""The tests of StableHLO's reference interpreter: each function of each split is a case."""

from conformance import stablehlo_checks, suite

NAME = "stablehlo-interpret"
KNOWN = {}


def cases():
    return stablehlo_checks.functions(suite.unpacked(NAME), "**/*.mlir")


def run(case):
    program = stablehlo_checks.program_of(suite.unpacked(NAME), case)
    if any(node.op == "interpreter.run_parallel" for node in program.entry.walk()):
        return suite.Result("excluded", "needs several devices, or a host")
    return stablehlo_checks.judge(program)
