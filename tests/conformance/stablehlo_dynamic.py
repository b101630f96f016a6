"""The shape-polymorphic programs of StableHLO's test data. They hold no answers, so XLA's are the standard.

Each `main` takes its dimension variables first. XLA gets the same program with those fixed and its shapes refined.
"""

import re

import numpy as np
import pytest

import irrun
from conformance import stablehlo_checks, stablehlo_xla, suite
from irrun._graph.types import Dim, dtype_named, is_inexact

NAME = "stablehlo-testdata/dynamic"
KNOWN = {}

# A value for every variable, and a size for every `?`. The files do not say how the two are related.
_SIZES = ((3, 3), (3, 6), (3, 4), (3, 7), (8, 8))


def _folder():
    return suite.unpacked("stablehlo-testdata") / "dynamic"


def cases():
    pytest.importorskip("jaxlib")
    return stablehlo_checks.files(_folder())


def run(case):
    text = (_folder() / case).read_text()
    try:
        program = irrun.load(text)
        types = [value.type for value in program.entry.inputs]
        count = next(i for i, each in enumerate(types) if each.shape or each.dtype != "int64")
        for variable, size in _SIZES:
            if module := stablehlo_xla.refined(_with_static_main(text, count, variable, size)):
                break
        else:
            return suite.Result("refused", "XLA accepts none of the sizes that were tried")
        rng = np.random.default_rng(0)
        tensors = [_generate(each, size, rng) for each in types[count:]]
        trace = irrun.run(program, [np.asarray(variable)] * count + tensors)
    except irrun.IrrunError as error:
        return stablehlo_checks.refused(error)
    for index, (ours, theirs) in enumerate(zip(trace.outputs, stablehlo_xla.run(module, tensors), strict=True)):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape) or not _agree(ours, theirs):
            return suite.counted(trace, "wrong", f"result {index} is {ours!r:.200}, and XLA's {theirs!r:.200}")
    return suite.counted(trace)


def _agree(ours, theirs):
    if is_inexact(ours.dtype):
        return np.allclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)
    return np.array_equal(ours, theirs)


def _generate(declared, size, rng):
    shape, dtype = [size if isinstance(each, Dim) else each for each in declared.shape], dtype_named(declared.dtype)
    numbers = rng.uniform(0.1, 1, shape) if is_inexact(dtype) else rng.integers(0, 3, shape)
    return np.asarray(numbers + 1j * rng.uniform(0.1, 1, shape) if dtype.kind == "c" else numbers).astype(dtype)


def _with_static_main(text, count, variable, size):
    header = re.search(r"func\.func public @main\((.*)\) -> (.*) \{\n", text)
    inputs, results = (re.findall(r"tensor<(?:complex<\w+>|[^>])*>", part) for part in header.groups())
    names = [f"%a{index}" for index in range(len(inputs))]
    outputs = ", ".join(f"%r{index}" for index in range(len(results)))
    static = [each.replace("?", str(size)) for each in inputs]
    lines = [
        f"func.func public @main({', '.join(f'%b{i}: {static[i]}' for i in range(count, len(inputs)))})",
        f"-> ({', '.join(results)}) {{",
        *(f"{name} = stablehlo.constant dense<{variable}> : tensor<i64>" for name in names[:count]),
        *(f"%a{i} = stablehlo.convert %b{i} : ({static[i]}) -> {inputs[i]}" for i in range(count, len(inputs))),
        f"{outputs} = call @polymorphic({', '.join(names)}) : ({', '.join(inputs)}) -> ({', '.join(results)})",
        f"return {outputs} : {', '.join(results)} }}",
    ]
    return text.replace("func.func public @main", "\n".join([*lines, "func.func private @polymorphic"]), 1)
