"""Programs exported by JAX that hold their inputs and what XLA made of them."""

from conformance import stablehlo_checks, suite

NAME = "stablehlo-testdata"
KNOWN = {}


def cases():
    return stablehlo_checks.files(suite.unpacked(NAME))


def run(case):
    return stablehlo_checks.judge(suite.unpacked(NAME) / case)
