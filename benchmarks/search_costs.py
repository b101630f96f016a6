"""What a search costs apart from the compiler's own time. docs/culprits.md has the figures.

python benchmarks/search_costs.py patterns     calls for faults of one to five ops, planted in ResNet-50 and BERT
python benchmarks/search_costs.py loops        how often a long loop is evaluated, and how soon a budget ends that
python benchmarks/search_costs.py dynamic      calls for an ONNX model with two dynamic axes, on IREE
"""

from __future__ import annotations

import argparse
import random
import re
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import irrun
from irrun._engine.evaluator import Evaluator
from irrun._graph.model import Node
from irrun._graph.program import Program, with_fixed_arguments
from irrun._graph.roles import essential_nodes
from irrun._judge.failure import Failure
from irrun._search import passes
from irrun._search.problem import Problem

BUG = Failure("compile", "RuntimeError", "internal error")


def pretrained(name: str) -> Program:
    import torch
    import transformers

    torch.manual_seed(0)
    source, example = {
        "resnet": ("microsoft/resnet-50", torch.randn(1, 3, 64, 64)),
        "bert": ("google-bert/bert-base-uncased", torch.randint(1000, 20000, (1, 32))),
        "vit": ("google/vit-base-patch16-224", torch.randn(1, 3, 224, 224)),
    }[name]
    model = transformers.AutoModel.from_pretrained(source, return_dict=False).eval().requires_grad_(False)
    return with_fixed_arguments(irrun.load(model, (example,)))


def chains(program: Program, length: int) -> list[tuple[Node, ...]]:
    """Every run of so many ops in which each feeds the next."""
    nodes = essential_nodes(program)
    makers = {value.name: node for node in nodes for value in node.outputs}
    found = [(node,) for node in nodes]
    for _ in range(length - 1):
        found = [(makers[v.name], *chain) for chain in found for v in chain[0].inputs if v.name in makers]
    return found


def faults(program: Program, kind: str, length: int, count: int) -> Iterator[list[set[str]]]:
    """For each of some random faults, the groups of ops that set it off."""
    keys: dict[str, Callable[[Node], Any]] = {
        "kinds": lambda node: node.op,
        "shapes": lambda node: (node.op, *(str(value.type) for value in (*node.inputs, *node.outputs))),
        "one place": lambda node: node.name,
    }
    chance = random.Random(f"{kind} {length}")
    every = [each for each in chains(program, 1 if kind == "apart" else length) if "assert" not in each[-1].op]
    for _ in range(count):
        if kind == "apart":
            yield [{node.name for (node,) in chance.sample(every, length)}]
        else:
            pattern = list(map(keys[kind], chance.choice(every)))
            yield [{node.name for node in each} for each in every if list(map(keys[kind], each)) == pattern]


def patterns(models: Sequence[str], count: int) -> None:
    """The candidates from the whole program to the minimal one, and their ops as a multiple of the model's."""
    groups: list[set[str]] = []

    def predicate(candidate: Program) -> Failure | None:
        names = {node.name for node in essential_nodes(candidate)}
        sizes.append(len(names))
        return BUG if not groups or any(group <= names for group in groups) else None

    print("| Model | Set off by | Ops | Candidates | At most | Ops compiled |\n| --- | --- | --: | --: | --: | --: |")
    passes.shrink_shapes = lambda problem: None  # One more candidate here, and most of this script's time.
    for model in models:
        program, groups, sizes = pretrained(model), [], list[int]()
        whole, total = Problem(program, predicate), len(essential_nodes(program))
        rows = [(kind, length) for kind in ("kinds", "shapes", "one place") for length in (1, 2, 3, 4)]
        for kind, length in (*rows, ("one place", 6), ("apart", 2), ("apart", 3)):
            calls, ops = [], []
            for groups in faults(program, kind, length, count):
                sizes = [total]
                whole._answers = {whole.start: whole.outcome}  # The recording is the same for every fault.
                passes.minimize(problem := whole.restarted(whole.start))
                assert any(group <= {node.name for node in problem.program.nodes} for group in groups)
                calls.append(len(sizes))
                ops.append(sum(sizes) / total)
            row = model, kind, length, f"{statistics.mean(calls):.1f}", max(calls), f"{statistics.mean(ops):.1f}"
            print("|", " | ".join(map(str, row)), "|", flush=True)


LOOP = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %start = stablehlo.abs %x : tensor<4xf32>
  %r:2 = stablehlo.while(%i = %zero, %v = %start) : tensor<i32>, tensor<4xf32>
  cond {
    %n = stablehlo.constant dense<TRIPS> : tensor<i32>
    %go = stablehlo.compare LT, %i, %n, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    %s = stablehlo.sine %v : tensor<4xf32>
    %c = stablehlo.cosine %s : tensor<4xf32>
    stablehlo.return %j, %c : tensor<i32>, tensor<4xf32>
  }
  %t = stablehlo.tanh %r#1 : tensor<4xf32>
  %e = stablehlo.negate %t : tensor<4xf32>
  return %e : tensor<4xf32>
}
"""
# The words that a program must have for the fault, and the op that then gives wrong numbers, if it compiles at all.
LOOP_FAULTS = {
    "refuses an op after it": (["tanh"], ""),
    "refuses an op in it": (["cosine"], ""),
    "refuses an op only in a loop": (["while", "cosine"], ""),
    "wrong after it": (["tanh"], "tanh"),
    "wrong in it": (["cosine"], "cosine"),
    "wrong only in a loop": (["while", "cosine"], "cosine"),
}


def faulty_xla(words: Sequence[str], wrong: str, text: str, inputs: Sequence[Any]) -> Callable[..., Any]:
    import jax
    from jax.extend.backend import get_backend

    if all(f"stablehlo.{word}" in text for word in words):
        if not wrong:
            raise RuntimeError("internal error")
        text = text.replace(f"stablehlo.{wrong} ", "stablehlo.negate ")
    client = get_backend("cpu")
    compiled = client.compile_and_load(text, client.devices()[:1])
    return lambda *args: jax.device_get(compiled.execute(list(map(jax.device_put, args))))


def loops(trips: int, budget: float | None, words: Sequence[str]) -> None:
    """The loop's evaluations are counted by the runs of its test."""
    steps, step = Counter[bool](), Evaluator._step

    def counting(self: Evaluator, node: Node, frame: Any, path: tuple[int, ...]) -> Any:
        steps[node.op == "stablehlo.compare"] += 1
        return step(self, node, frame, path)

    Evaluator._step = counting
    source, args = LOOP.replace("TRIPS", str(trips)), (np.linspace(-1, 1, 4, dtype="f"),)
    print("| The backend | Candidates | Evaluations | Own CPU s | Wall s | Result |")
    print("| --- | --: | --: | --: | --: | --- |")
    for name, fault in LOOP_FAULTS.items():
        if words and name not in words:
            continue
        steps.clear()
        cpu, wall = time.process_time(), time.monotonic()
        search = irrun.find_culprits(source, args, backend=partial(faulty_xla, *fault), budget=budget, progress=False)
        culprit = next(search, None)
        seconds = f"{time.process_time() - cpu:.1f}", f"{time.monotonic() - wall:.1f}"
        candidates = sum(each.kind == "candidate" for each in search.history)
        result = re.sub(r"stablehlo\.", "", search.summary if culprit is None else repr(culprit).partition("\n")[0])
        print("|", " | ".join(map(str, (name, candidates, f"{steps[True] / trips:.1f}", *seconds, result))), "|")
        search.close()


def dynamic(exporters: Sequence[str]) -> None:
    """An attention block with a dynamic batch and length. IREE gets one export wrong, and refuses the other."""
    import torch

    class Block(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.attention = torch.nn.MultiheadAttention(32, 4, batch_first=True)
            self.norm, self.head = torch.nn.LayerNorm(32), torch.nn.Linear(32, 8)

        def forward(self, x: Any) -> Any:
            return self.head(self.norm(x + self.attention(x, x, x)[0])).relu()

    options: dict[str, dict[str, Any]] = {
        "dynamo": {"dynamic_shapes": (dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC),), "external_data": False},
        "torchscript": {"dynamo": False, "dynamic_axes": {"x": {0: "batch", 1: "length"}}},
    }
    print("| Exporter | Ops | Candidates | Ops compiled | Result |\n| --- | --: | --: | --: | --- |")
    for name in exporters or options:
        torch.manual_seed(0)
        model, x = Block().eval(), torch.randn(2, 10, 32)
        with tempfile.TemporaryDirectory() as folder:
            torch.onnx.export(model, (x,), path := Path(folder, "m.onnx"), input_names=["x"], **options[name])
            search = irrun.find_culprits(path, (x.numpy(),), backend="iree", progress=False)
            culprit = next(search)
        ops = [each.ops for each in search.history if each.kind in ("candidate", "watch")]
        print(f"| {name} | {ops[0]} | {len(ops)} | {sum(ops) / ops[0]:.1f} | {culprit!r} |", flush=True)
        search.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["patterns", "loops", "dynamic"])
    parser.add_argument("only", nargs="*", help="the models, the faults of the loop, or the exporters")
    parser.add_argument("--faults", type=int, default=10, help="for each row of the patterns")
    parser.add_argument("--trips", type=int, default=30_000)
    parser.add_argument("--budget", type=float)
    options = parser.parse_intermixed_args()
    if options.part == "patterns":
        patterns(options.only or ["resnet", "bert"], options.faults)
    elif options.part == "loops":
        loops(options.trips, options.budget, options.only)
    else:
        dynamic(options.only)


if __name__ == "__main__":
    main()
