"""Peak resident memory of the calling process, which leaves out the compiler's worker.

model: each verb on GPT-2 in a fresh process, beside eager PyTorch keeping every intermediate. The peak counts Python,
torch, the export, and the touched pages of mapped files.
rows, large: a buffer that is filled row by row, and a few ops on large tensors, each also at ten times the size. The
peak is what a verb adds to a process that has loaded the programs. These need Linux, and `large` 8 GB.
"""

import argparse
import json
import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

MODEL = "openai-community/gpt2"
TASKS = ("eager", "run", "compare", "compare-onnxruntime", "find_culprits")
ROWS, WIDTH, ELEMENTS = 400, 2048, 10**7

Cases = Iterator[tuple[str, Callable[[], Any]]]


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


def written_in_place(rows: int) -> Any:
    import torch

    import irrun

    class Fill(torch.nn.Module):
        def forward(self, x: Any) -> Any:
            buffer = torch.zeros(rows, WIDTH)
            for row in range(rows):
                buffer[row] = x = x.sin()
            return buffer

    return irrun.load(Fill(), (torch.linspace(0.5, 1.5, WIDTH),))


def updated(rows: int, in_loop: bool) -> Any:
    import irrun

    whole, row, index = f"tensor<{rows}x{WIDTH}xf32>", f"tensor<1x{WIDTH}xf32>", "tensor<i32>"

    def write(old: Any, new: Any) -> str:
        return f"""
        %x{new} = stablehlo.sine %x{old} : {row}
        %b{new} = stablehlo.dynamic_update_slice %b{old}, %x{new}, %i{old}, %i0
          : ({whole}, {row}, {index}, {index}) -> {whole}
        %i{new} = stablehlo.add %i{old}, %one : {index}"""

    loop = f"""
        %end = stablehlo.constant dense<{rows}> : {index}
        %b{rows}, %x, %i = stablehlo.while(%ba = %b0, %xa = %x0, %ia = %i0) : {whole}, {row}, {index}
        cond {{
          %go = stablehlo.compare LT, %ia, %end : ({index}, {index}) -> tensor<i1>
          stablehlo.return %go : tensor<i1>
        }} do {{ {write("a", "b")}
          stablehlo.return %bb, %xb, %ib : {whole}, {row}, {index}
        }}"""
    return irrun.load(f"""
      func.func @main(%x0: {row}) -> {whole} {{
        %b0 = stablehlo.constant dense<0.0> : {whole}
        %i0 = stablehlo.constant dense<0> : {index}
        %one = stablehlo.constant dense<1> : {index}
        {loop if in_loop else "".join(write(n, n + 1) for n in range(rows))}
        return %b{rows} : {whole}
      }}""")


def saved(program: Any) -> str:
    import irrun

    with tempfile.TemporaryDirectory() as folder:
        irrun.run(program).save(path := Path(folder, "trace"))
        return f"a file of {path.stat().st_size / 1e6:.0f} MB"


def rows(times: int) -> Cases:
    import irrun

    forms = {"buffer[i] = row": written_in_place, "chain": partial(updated, in_loop=False)}
    for form, make in (forms | {"loop": partial(updated, in_loop=True)}).items():
        program = make(ROWS * times)
        yield f"{form}: run", partial(irrun.run, program)
        yield f"{form}: save", partial(saved, program)
        yield f"{form}: step", partial(irrun.step(program).resume)
        yield f"{form}: diff", partial(irrun.diff, program, program)
        yield f"{form}: find_nan", partial(irrun.find_nan, program)
        if program.format == "aten":  # For IR it takes a backend.
            yield f"{form}: compare", partial(irrun.compare, program)


def large(times: int) -> Cases:
    import torch

    import irrun

    def program(scale: float) -> Any:
        class Chain(torch.nn.Module):
            def forward(self, x: Any) -> Any:
                return torch.tanh(x * scale + 1).sin()

        return irrun.load(Chain(), (x,))

    x = torch.randn(ELEMENTS * times // 1000, 1000, generator=torch.Generator().manual_seed(0))
    right, wrong = program(1.5), program(1.51)
    yield "compare", partial(irrun.compare, right)
    yield "diff, the same", partial(irrun.diff, right, right)
    yield "diff, a fault", partial(irrun.diff, right, wrong)
    yield "diff, a fault, rtol=", partial(irrun.diff, right, wrong, rtol=1e-4)


def show_added(label: str, task: Callable[[], Any]) -> None:
    def resident(key: str) -> int:
        return int(Path("/proc/self/status").read_text().partition(f"{key}:")[2].split()[0]) * 1024

    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before, started = resident("VmRSS"), time.process_time()
    result = task()
    added, seconds = resident("VmHWM") - before, time.process_time() - started
    print(f"{label:36}{added / 1e6:9.0f}{seconds:13.1f}  {repr(result)[:70]}", flush=True)


def scale(cases: Callable[[int], Cases], sizes: list[int]) -> None:
    import pandas  # noqa: F401  # The tables would import it in each task.
    import torch

    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    print(f"{'':36}{'added MB':>9}{'CPU seconds':>13}  result")
    for times in sizes:
        for label, task in cases(times):
            process = multiprocessing.get_context("fork").Process(target=show_added, args=(f"{times}x {label}", task))
            process.start()
            process.join()
            if process.exitcode:
                sys.exit(f"{label} failed.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=("model", "rows", "large"), default="model")
    parser.add_argument("--times", nargs="+", type=int, default=[1, 10], help="the sizes, for rows and large")
    parser.add_argument("--only", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--tokens", type=int, default=512, help="default: %(default)s")
    parser.add_argument("--here", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part != "model":
        scale(rows if options.part == "rows" else large, options.times)
        return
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
