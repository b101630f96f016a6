"""Time to the first picture of a large graph, beside flat `dot`; and time to follow a step through BERT-base."""

import argparse
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import irrun
from irrun._views.drawing import layout
from irrun._views.drawing.explorer import Explorer

TYPE = "tensor<8x8xf32>"
UNARY = ("tanh", "abs", "negate", "sine", "cosine", "exponential")
BINARY = ("add", "multiply", "subtract", "maximum")
LAYER = 25


def layers(index: int, rng: random.Random) -> tuple[str, list[int]]:
    """Equal layers with residual edges, which all read op 0, as attention reads a mask."""
    other = {5: 0, 11: index - 12, 24: index - 13}.get(index % LAYER)
    if other is None:
        return random.Random(index % LAYER).choice(UNARY), [index - 1]
    return "add", [index - 1, max(other, 0)]


def irregular(index: int, rng: random.Random) -> tuple[str, list[int]]:
    """Nothing repeats, and the first ten ops each feed distant users throughout."""
    if rng.random() < 0.6:
        return rng.choice(UNARY), [index - 1]
    other = rng.randrange(min(index, 10)) if rng.random() < 0.3 else max(0, index - rng.randint(2, 12))
    return rng.choice(BINARY), [index - 1, other]


def tangled(index: int, rng: random.Random) -> tuple[str, list[int]]:
    """Each op reads one from anywhere before it."""
    return rng.choice(BINARY), [index - 1, rng.randrange(index)]


def text(size: int, shape: Callable[[int, random.Random], tuple[str, list[int]]], modules: bool) -> Iterator[str]:
    rng = random.Random(0)
    yield f"func.func @main(%x: {TYPE}) -> {TYPE} {{\n  %0 = stablehlo.abs %x : {TYPE}"
    for index in range(1, size):
        op, operands = shape(index, rng)
        place = f' loc("jit(main)/layers/{index // LAYER}/part{index % LAYER // 9}/{op}")' * modules
        yield f"  %{index} = stablehlo.{op} {', '.join(f'%{each}' for each in operands)} : {TYPE}{place}"
    yield f"  return %{size - 1} : {TYPE}\n}}"


def first_picture(program: irrun.Program) -> str:
    """What the graph pane does, with an op in the middle selected, and Graphviz yet to start."""
    layout._answers.clear()
    start = time.perf_counter()
    with closing(Explorer(program, program.nodes[len(program.nodes) // 2].name)) as explorer:
        fell_back = "in a column" in explorer.svg
        return f"{time.perf_counter() - start:.2f} s" + " (column)" * fell_back


def flat_dot(program: irrun.Program, seconds: float) -> str:
    edges = [f'"{value.name}" -> "{node.outputs[0].name}"' for node in program.nodes for value in node.inputs]
    start = time.perf_counter()
    with closing(layout.Graphviz(seconds)) as graphviz, suppress(OSError):
        try:
            graphviz.run(f"digraph {{ node [shape=box]; {'; '.join(edges).replace('%', 'v')} }}")
        except TimeoutError:
            return f"over {seconds:g} s"
        return f"{time.perf_counter() - start:.1f} s"
    return "failed"


def steps(program: irrun.Program) -> str:
    """Each op is selected in turn, and then 50 at random. No layout is taken from the cache."""
    names = [node.name for node in program.nodes]
    times, layouts = [], []
    with closing(Explorer(program, names[0])) as explorer:
        for name in [*names, *random.Random(0).choices(names, k=50)]:
            before = explorer.svg
            layout._answers.clear()
            start = time.perf_counter()
            explorer.select(name)
            (times if explorer.svg is before else layouts).append((time.perf_counter() - start) * 1e3)
    return (
        f"{len(times)} selections kept the picture, in at most {max(times):.1f} ms. {len(layouts)} needed a layout: "
        f"median {statistics.median(layouts):.0f} ms, at most {max(layouts):.0f} ms."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, nargs="*", default=[5_000, 50_000])
    parser.add_argument("--dot-seconds", type=float, default=60, help="the limit for flat dot")
    parser.add_argument("--no-bert", action="store_true")
    options = parser.parse_args()
    graphs = {
        "Layers, in modules": (layers, True),
        "Layers, no modules": (layers, False),
        "Irregular, with distant users": (irregular, False),
        "Tangled": (tangled, False),
    }
    print("| Graph | Ops | irrun | Flat dot |\n| --- | --- | --- | --- |")
    for size in options.ops:
        for name, (shape, modules) in graphs.items():
            program = irrun.load("\n".join(text(size, shape, modules)))
            print(
                f"| {name} | {size:,} | {first_picture(program)} | {flat_dot(program, options.dot_seconds)} |",
                flush=True,
            )
    if not options.no_bert:
        sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
        import pretrained

        model, kwargs = pretrained.bert()
        print(f"\nBERT-base: {steps(irrun.load(model.eval(), (), kwargs=dict(kwargs)))}")


if __name__ == "__main__":
    main()
