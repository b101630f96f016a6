import pytest

from conformance import iree_e2e, stablehlo_dynamic, stablehlo_interpret, stablehlo_quantized, stablehlo_testdata, suite

STRIDES = {stablehlo_interpret: 1, stablehlo_testdata: 11, stablehlo_quantized: 5, stablehlo_dynamic: 13, iree_e2e: 1}
each_suite = pytest.mark.parametrize("module", STRIDES, ids=lambda module: module.NAME)


@pytest.mark.slow
@each_suite
def test_a_sample(module):
    assert suite.surprises(module, STRIDES[module]) == []


@pytest.mark.full
@each_suite
def test_the_whole_suite(module):
    assert set(module.KNOWN) <= set(module.cases())
    assert suite.surprises(module) == []
