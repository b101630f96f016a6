"""Rounding in a backward pass is no fault, and excusing it leaves real faults in sight."""

import filelock
import numpy as np
import pytest
import torch
import transformers as hf

import irrun
from irrun._judge.assess import Assessment
from irrun._judge.reference import Reference
from irrun._judge.tolerance import Tolerance
from pretrained import SENTENCES
from training import zoo


def resnet18():
    model = hf.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    return model, {"pixel_values": zoo.noise(2, 3, 128, 128)}


def bert():
    name = "google-bert/bert-base-uncased"
    tokens = hf.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    return hf.AutoModel.from_pretrained(name), dict(tokens)


def distilgpt2():
    name = "distilbert/distilgpt2"
    tokenizer = hf.AutoTokenizer.from_pretrained(name, pad_token="<|endoftext|>")
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return hf.AutoModelForCausalLM.from_pretrained(name), {**tokens, "labels": tokens["input_ids"]}


def assert_passes(model, kwargs, autocast):
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        outcome = irrun.check(model.train(), kwargs=kwargs, backend="inductor")
    outcome.assert_ok()
    assert f"{len([*model.parameters()])} gradients against eager PyTorch" in outcome.covered


@pytest.mark.full
@pytest.mark.parametrize(("name", "autocast"), [("resnet", True), ("bert", False), ("gpt2", True)])
def test_inductor_trains_a_small_model(name, autocast):
    assert_passes(*zoo.made(name), autocast)


@pytest.mark.full
@pytest.mark.parametrize("make", [resnet18, distilgpt2, bert], ids=lambda each: each.__name__)
@pytest.mark.parametrize("autocast", [True, False], ids=["bfloat16", "float32"])
def test_inductor_trains_a_pretrained_model(make, autocast, tmp_path_factory):
    with filelock.FileLock(tmp_path_factory.getbasetemp().parent / "training.lock"):  # One takes over 10 GB.
        assert_passes(*make(), autocast)


@pytest.mark.parametrize(
    ("name", "autocast", "error"), [("resnet", False, 1e-3), ("gpt2", False, 1e-3), ("gpt2", True, 0.25)]
)
def test_another_implementation_passes_and_each_gradient_that_is_off_does_not(name, autocast, error):
    model, kwargs = zoo.made(name)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        program = irrun.load(model, kwargs=kwargs, backward=True)
    reference, engines = Reference(program, ()), irrun.run(program).outputs
    assert not reference.wrong(engines, Tolerance())
    spoiled = [*engines[:2], *(each * np.float32(1 + error) for each in engines[2:])]
    assert [each.position for each in reference.wrong(spoiled, Tolerance())] == list(range(2, len(engines)))


def test_a_gradient_that_is_zero_but_for_rounding_passes_unless_it_is_more():
    model, kwargs = zoo.made("bert")
    program = irrun.load(model, kwargs=kwargs, backward=True)
    reference, engines = Reference(program, ()), irrun.run(program).outputs
    position = next(at for at, value in enumerate(program.entry.outputs) if value.name.endswith("key_bias"))
    assert not reference.wrong(engines, Tolerance())
    engines[position] = engines[position] + np.float32(1e-8)
    assert [each.position for each in reference.wrong(engines, Tolerance())] == [position]


@pytest.mark.parametrize(("is_gradient", "jump", "passes"), [(True, 1, True), (True, 3, False), (False, 1, False)])
def test_a_tie_may_move_another_element_of_a_gradient_than_it_did_in_the_reference(is_gradient, jump, passes):
    exact = zoo.noise(100, 100).numpy()
    expected, actual = exact.copy(), exact.copy()
    expected[3, 4] += 1
    actual[50, 60] += jump
    assessment = Assessment(actual, expected, Tolerance(), is_gradient=is_gradient)
    assessment.consider_exact(exact.astype(np.float64))
    assert (assessment.difference is None) == passes


@pytest.mark.parametrize(("size", "worst", "passes"), [(1e-16, 0.02, True), (1e-16, 0.05, False), (1, 0.02, False)])
def test_a_gradient_that_is_all_noise_may_have_it_in_one_place(size, worst, passes):
    exact = size * zoo.noise(768).numpy().astype(np.float64)
    expected, actual = ((exact + sign * 1e-3 * zoo.noise(768).numpy()).astype(np.float32) for sign in (1, -1))
    actual[50] += worst
    assessment = Assessment(actual, expected, Tolerance(), is_gradient=True)
    assessment.consider_exact(exact)
    assert (assessment.difference is None) == passes


def test_the_reference_ignores_an_autocast_block_around_the_verb():
    def partly_wide(x):
        with torch.autocast("cpu", enabled=False):
            wide = x @ x
        return wide, x @ x

    x = zoo.noise(4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        program = irrun.run(partly_wide, (x,)).program
        irrun.compare(program).assert_ok()
        wide, narrow = Reference(program, ()).expected
    assert np.array_equal(wide, x @ x) and narrow.dtype.name == "bfloat16"
