"""Pretrained models on the engine: how many ops are delegated, the error against eager, and the time beside eager's."""

import argparse
import sys
import timeit
from pathlib import Path

import numpy as np
import transformers

import irrun

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import pretrained

MODELS = {"resnet-50": pretrained.resnet, "bert-base-uncased": pretrained.bert, "distilgpt2": pretrained.distilgpt2}
COLUMNS = ("ops", "delegated", "max error", "max |value|", "engine s", "eager s")


def measure(name: str, repeats: int) -> list[str]:
    """Times are the best of `repeats`, taken in turns. The engine's leaves out export, and keeps every intermediate."""
    model, kwargs = MODELS[name]()
    program = irrun.load(model, kwargs=kwargs)
    trace, expected = irrun.run(program), pretrained.eager_outputs(model, kwargs)
    frame = trace.to_frame()
    error = max(np.abs(ours - theirs).max() for ours, theirs in zip(trace.outputs, expected, strict=True))
    largest = max(np.abs(output).max() for output in expected)
    runs = lambda: irrun.run(program), lambda: pretrained.eager_outputs(model, kwargs)
    engine, eager = np.min([[timeit.timeit(run, number=1) for run in runs] for _ in range(repeats)], axis=0)
    return [
        str(len(frame)),
        str(frame.delegated.sum()),
        f"{error:.1e}",
        f"{largest:.1f}",
        f"{engine:.3f}",
        f"{eager:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="default: %(default)s")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    print(f"{'':20}" + "".join(f"{column:>13}" for column in COLUMNS))
    for name in MODELS:
        print(f"{name:20}" + "".join(f"{cell:>13}" for cell in measure(name, options.repeats)), flush=True)


if __name__ == "__main__":
    main()
