"""The engine's speed beside its peers: pretrained models as ATen and as ONNX, chains of tiny ops, and the import."""

import argparse
import logging
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import irrun

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

MODELS = ("ResNet-50", "BERT-base", "distilgpt2")
CHAIN = 2000
THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
PATIENCE = 20  # Seconds after which a slow peer is not timed again.


def best(run: Callable[[], Any], options: argparse.Namespace) -> float:
    """Not in turns with the peer: an idle thread pool spins for a while, on cores that the other one needs."""
    clock = time.process_time if options.cpu_time else time.perf_counter
    times: list[float] = []
    while len(times) < options.repeats and sum(times) < PATIENCE:
        times.append(timeit.timeit(run, setup="gc.enable()", timer=clock, number=1))
    return min(times)


def row(name: str, *cells: object) -> None:
    print(f"{name:24}" + "".join(f"{cell!s:>16}" for cell in cells), flush=True)


def against(name: str, program: irrun.Program, peer: str, run: Callable[[], Sequence[Any]], options: Any) -> None:
    trace, expected = irrun.run(program), run()
    delegated = trace.to_frame().delegated.sum()
    error = max(np.abs(ours - theirs).max() for ours, theirs in zip(trace.outputs, expected, strict=True))
    largest = max(np.abs(output).max() for output in expected)
    del trace
    ours, theirs = best(lambda: irrun.run(program), options), best(run, options)
    times = f"{ours:.3f}", peer, f"{theirs:.3f}", f"{ours / theirs:.2f}"
    row(name, len(program.nodes), delegated, f"{error:.1e}", f"{largest:.1f}", *times)


def model(name: str, options: argparse.Namespace) -> None:
    import onnx.reference
    import torch
    import transformers

    import pretrained

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    module, given = pretrained.MODELS[name]()
    program = irrun.load(module, kwargs=given)
    against(f"{name}, ATen", program, "eager", lambda: pretrained.eager_outputs(module, given), options)

    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.onnx"))
        torch.onnx.export(module, (), path, kwargs=dict(given), verbose=False)
        reference = onnx.reference.ReferenceEvaluator(path)
        feeds = {key: given[key].numpy() for key in reference.input_names}
        against(f"{name}, ONNX", irrun.load(path, feeds), "onnx.reference", lambda: reference.run(None, feeds), options)


def aten_chain(x: np.ndarray) -> tuple[irrun.Program, str, Callable[[], Any]]:
    import torch

    graph, aten = torch.fx.Graph(), torch.ops.aten
    value = first = graph.placeholder("x")
    for _ in range(CHAIN // 4):
        value = graph.call_function(aten.mul.Tensor, (graph.call_function(aten.add.Tensor, (value, first)), first))
        value = graph.call_function(aten.tanh.default, (graph.call_function(aten.neg.default, (value,)),))
    graph.output(value)
    module, tensor = torch.fx.GraphModule({}, graph), torch.from_numpy(x)
    return irrun.load(module, (tensor,)), "fx.Interpreter", lambda: torch.fx.Interpreter(module).run(tensor)


def onnx_chain(x: np.ndarray) -> tuple[irrun.Program, str, Callable[[], Any]]:
    import onnx.parser
    import onnx.reference

    ops = ("Add(v{}, v0)", "Mul(v{}, v0)", "Neg(v{})", "Tanh(v{})")
    body = "\n".join(f"v{i + 1} = {ops[i % 4].format(i)}" for i in range(CHAIN))
    header = f'<ir_version: 10, opset_import: ["" : 21]> chain (float[4] v0) => (float[4] v{CHAIN})'
    proto = onnx.parser.parse_model(f"{header} {{ {body} }}")
    reference = onnx.reference.ReferenceEvaluator(proto)
    return irrun.load(proto, (x,)), "onnx.reference", lambda: reference.run(None, {"v0": x})


def stablehlo_chain(x: np.ndarray) -> tuple[irrun.Program, str, None]:
    ops, tensor = ("add %v{}, %v0", "multiply %v{}, %v0", "negate %v{}", "tanh %v{}"), "tensor<4xf32>"
    body = "\n".join(f"%v{i + 1} = stablehlo.{ops[i % 4].format(i)} : {tensor}" for i in range(CHAIN))
    text = f"func.func @main(%v0: {tensor}) -> {tensor} {{\n{body}\nreturn %v{CHAIN} : {tensor}\n}}"
    return irrun.load(text, (x,)), "", None


def chain(name: str, options: argparse.Namespace) -> None:
    program, peer, run = CHAINS[name](np.linspace(0.1, 0.9, 4, dtype=np.float32))

    def each(function: Callable[[], Any]) -> str:
        return f"{best(function, options) / len(program.nodes) * 1e6:.1f}"

    row(name, len(program.nodes), each(lambda: irrun.run(program)), peer, each(run) if run else "")


def importing(statement: str, options: argparse.Namespace) -> None:
    clock = "time.process_time()" if options.cpu_time else "time.perf_counter()"
    command = [sys.executable, "-c", f"import time; start = {clock}; {statement}; print({clock} - start)"]
    row(statement, f"{min(float(subprocess.check_output(command)) for _ in range(options.repeats)):.3f}")


CHAINS = {"ATen": aten_chain, "ONNX": onnx_chain, "StableHLO": stablehlo_chain}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for all alike; default: %(default)s")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    parser.add_argument("--cpu-time", action="store_true", help="on a busy machine, with --threads 1")
    options = parser.parse_args()
    # Libraries read these when they load, so the measuring is done in a process of its own.
    os.environ.update(dict.fromkeys(THREADS, str(options.threads)))
    print(f"{options.threads} thread(s), best of {options.repeats}\n")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        row("", "ops", "delegated", "max error", "max |value|", "engine s", "peer", "peer s", "engine / peer")
        for name in options.models:
            pool.submit(model, name, options).result()
        print()
        row("tiny ops", "ops", "engine us/op", "peer", "peer us/op")
        for name in CHAINS:
            pool.submit(chain, name, options).result()
    print()
    row("a fresh process", "seconds")
    for statement in ("import irrun", "from irrun import run", "import numpy"):
        importing(statement, options)


if __name__ == "__main__":
    main()
