"""Peak resident memory of the calling process on GPT-2, beside eager PyTorch keeping every intermediate.

Each task has a fresh process. Its peak counts everything but the compiler's worker: Python, torch, the export, and
the touched pages of mapped files.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from typing import Any

MODEL = "openai-community/gpt2"
TASKS = ("eager", "run", "compare", "compare-onnxruntime", "find_culprits")


def eager(model: Any, kwargs: dict[str, Any]) -> str:
    import torch

    class Keep(torch.fx.Interpreter):
        def run_node(self, node: torch.fx.Node) -> Any:
            kept.append(super().run_node(node))
            return kept[-1]

    kept: list[Any] = []
    with torch.no_grad():
        Keep(torch.export.export(model, (), kwargs).module()).run(*kwargs.values(), enable_io_processing=False)
    return f"{len(kept)} values"


def refuses_tanh(program: Any, example_inputs: Any) -> Any:
    if any("tanh" in str(node.target) for node in program.graph.nodes):
        raise NotImplementedError("no lowering")
    return program


def perform(task: str, model: Any, kwargs: dict[str, Any]) -> str:
    import irrun

    if task == "eager":
        return eager(model, kwargs)
    if task == "run":
        return f"{len(irrun.run(model, kwargs=kwargs).to_frame())} ops, with their statistics"
    if task == "find_culprits":
        return " ".join(next(iter(irrun.find_culprits(model, kwargs=kwargs, backend=refuses_tanh))).ops)
    comparison = irrun.compare(model, kwargs=kwargs, backend=task.partition("-")[2] or None)
    return "ok" if comparison.ok else f"blames {comparison.first_mismatch}"


def measure(task: str, tokens: int) -> dict[str, Any]:
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval()
    ids = torch.randint(model.config.vocab_size, (1, tokens), generator=torch.Generator().manual_seed(0))
    started = time.perf_counter()
    result = perform(task, model, {"input_ids": ids, "use_cache": False})
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    weights = sum(each.nbytes for each in model.parameters())
    return {"peak": peak / 1e9, "weights": weights / 1e9, "seconds": time.perf_counter() - started, "result": result}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--tokens", type=int, default=512, help="default: %(default)s")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        print(json.dumps(measure(options.here, options.tokens)))
        return
    print(f"{'':20}{'peak GB':>9}{'over the weights':>18}{'seconds':>9}  result")
    for task in options.only:
        argv = [sys.executable, __file__, "--here", task, "--tokens", str(options.tokens)]
        done = subprocess.run(argv, capture_output=True, text=True, check=False)
        if done.returncode:
            sys.exit(f"{task} failed:\n{done.stderr[-3000:]}")
        row = json.loads(done.stdout.splitlines()[-1])
        over = row["peak"] - row["weights"]
        print(f"{task:20}{row['peak']:9.2f}{over:18.2f}{row['seconds']:9.1f}  {row['result']}", flush=True)


if __name__ == "__main__":
    main()
