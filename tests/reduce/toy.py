"""A compiler of unary StableHLO that cannot do `sine`, and notes each of its calls in the file `log`."""


def toy(log, fault, text, inputs):
    import os
    import re

    import numpy

    with open(log, "a") as file:
        print(os.getppid(), file=file)
    if "sine" in text and fault == "error":
        raise ValueError("it broke")
    if "sine" in text and fault == "crash":
        os.abort()
    kernels = {"abs": numpy.abs, "negate": numpy.negative, "sine": numpy.tanh}

    def run(*args):
        values = dict(zip(re.findall(r"(%\w+): tensor", text), args, strict=True))
        for name, op, operand in re.findall(r"(%\w+) = stablehlo\.(\w+) (%\w+)", text):
            values[name] = kernels[op](values[operand])
        return [values[name] for name in re.findall(r"%\w+", text.partition("return")[2])]

    return run
