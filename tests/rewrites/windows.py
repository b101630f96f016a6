"""Samplers of arguments for the ops on windows and images."""

import math

import torch

from rewrites.aten import FLOATS

SAMPLERS = {}


def samples(*ops):
    def declare(sampler):
        SAMPLERS.update({f"aten.{op}": sampler for op in ops})
        return sampler

    return declare


@samples("col2im.default")
def col2im(draw):
    kernel, dilation, padding, stride = (draw.ints(2, low, 3) for low in (1, 1, 0, 1))
    spans = [step * (size - 1) + 1 for size, step in zip(kernel, dilation, strict=True)]
    sizes = [span + draw.size(0, 6) for span in spans]
    counts = [
        (size + 2 * pad - span) // step + 1 for size, pad, span, step in zip(sizes, padding, spans, stride, strict=True)
    ]
    shape = [*draw.shape(draw.randint(0, 1), 0, 3), draw.randint(1, 3) * math.prod(kernel), math.prod(counts)]
    return draw.tensor(shape, (*FLOATS, torch.bool)), sizes, kernel, dilation, padding, stride
