import numpy as np
import pytest

import irrun


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("distilgpt2", marks=pytest.mark.slow),
        pytest.param("resnet", marks=pytest.mark.full),
        pytest.param("bert", marks=pytest.mark.full),
    ],
)
def test_runs_on_the_engine_and_agrees_with_eager(name):
    import pretrained  # Here, so that collecting the default tier does not import transformers.

    model, kwargs = getattr(pretrained, name)()
    trace = irrun.run(model, kwargs=kwargs)

    frame = trace.to_frame()
    assert list(frame.op[frame.delegated]) == []
    for actual, expected in zip(trace.outputs, pretrained.eager_outputs(model, kwargs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)
    comparison = irrun.compare(model, kwargs=kwargs)
    assert comparison.ok, comparison.first_mismatch


@pytest.mark.full
@pytest.mark.parametrize("backend", ["inductor", "onnxruntime"])
def test_a_decode_step_is_compared_with_its_cache(backend):
    import pretrained

    model, kwargs = pretrained.smollm2_step()
    length = kwargs["cache"].get_seq_length()
    comparison = irrun.compare(model, kwargs=kwargs, backend=backend)

    assert comparison.ok, comparison.summary
    assert kwargs["cache"].get_seq_length() == length
