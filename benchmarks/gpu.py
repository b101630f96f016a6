"""The engine on a GPU beside CUDA eager, both without TF32. Exits 1 if an op goes to the host or an answer is wrong.

The models have seeded weights, so nothing is downloaded. A time covers sending the inputs and fetching the outputs.
"""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "toolkit"), str(ROOT / "tests")]

import irrun  # noqa: E402
from gpu import switch  # noqa: E402
from irrun._engine.devices.device import find  # noqa: E402

MODELS = {
    "ResNet-50": lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)),
    "BERT-base": lambda: transformers.BertModel(transformers.BertConfig()),
    "distilgpt2": lambda: transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, use_cache=False)),
}
TOLERANCE = 1e-3  # Of the largest output.


def inputs_for(name: str, batch: int, tokens: int) -> dict[str, torch.Tensor]:
    if name == "ResNet-50":
        return {"pixel_values": torch.randn(batch, 3, 224, 224)}
    return {"input_ids": torch.randint(30_000, (batch, tokens)), "attention_mask": torch.ones(batch, tokens).long()}


def measure(name: str, device: str, options: argparse.Namespace) -> tuple[str, bool]:
    """Times are the best of several, taken in turns after a run that compiles CuPy's kernels and sends the weights."""
    torch.manual_seed(0)
    model, inputs = MODELS[name]().eval(), inputs_for(name, options.batch, options.tokens)
    program, place = irrun.load(model, kwargs=inputs, device=device), find(device).torch_name
    model.to(place)

    def eager() -> list[np.ndarray]:
        with torch.no_grad():
            return [x.cpu().numpy() for x in model(**{key: x.to(place) for key, x in inputs.items()}).to_tuple()]

    trace = irrun.run(program, device=device)
    pairs = zip(trace.outputs, eager(), strict=True)
    error = np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs])
    ops, reasons = len(trace._steps), list(trace._fallbacks.values())
    del trace, pairs
    runs = lambda: irrun.run(program, device=device), eager
    ours, theirs = np.min([[timeit.timeit(run, number=1) for run in runs] for _ in range(options.repeats)], axis=0)
    row = f"| {name} | {ops} | {len(reasons)} | {error:.1e} | {ours:.3f} s | {theirs:.3f} s | {ours / theirs:.1f} |"
    return "\n".join([row, *dict.fromkeys(reasons)]), not reasons and error < TOLERANCE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--device", default="cuda", help="cuda, cuda:N, or stand-in to check this script without a GPU")
    for name, default in {"batch": 32, "tokens": 128, "repeats": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.models) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}")
    torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "ieee"
    transformers.logging.set_verbosity_error()
    device = switch.select(pytest.MonkeyPatch(), options.device)
    try:
        gpu = find(device)
    except irrun.IrrunError as error:
        parser.exit(2, f"{error}\n")
    if gpu.torch_name == "cpu":
        print("The stand-in for CuPy, on the CPU: these times say nothing of a GPU.")
    else:
        print(f"{torch.cuda.get_device_name(gpu.index)}, CuPy {gpu.cupy.__version__}, torch {torch.__version__}")
    print(f"Batch {options.batch}, {options.tokens} tokens\n")
    print(f"| Model | Ops | On the host | Relative error | Engine | Eager | Ratio |\n| --- |{' ---: |' * 6}")
    failed = False
    for name in options.models:
        row, is_right = measure(name, device, options)
        print(row, flush=True)
        failed |= not is_right
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
