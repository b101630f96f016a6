"""The quantized variants of StableHLO's test data: each function of each split is a case."""

from conformance import stablehlo_checks, suite

NAME = "stablehlo-testdata/quantized"
KNOWN = {}


def _folder():
    return suite.unpacked("stablehlo-testdata") / "quantized"


def cases():
    return stablehlo_checks.functions(_folder())


def run(case):
    return stablehlo_checks.judge(stablehlo_checks.program_of(_folder(), case))
