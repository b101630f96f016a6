"""Samplers of arguments for the ops on windows and images, and for those that move data."""

import functools
import math

import torch
import torch.nn.functional as F

from rewrites.aten import DTYPES, FLOATS, NUMBERS, call

SAMPLERS = {}


def samples(*ops, ranks=(1, 2, 3)):
    """A name with `{}` stands for an op of each rank, and its sampler is given the rank. `.default` may be left out."""

    def declare(sampler):
        for op in ops:
            name = f"aten.{op}" if "." in op else f"aten.{op}.default"
            if "{}" in op:
                SAMPLERS.update({name.format(rank): functools.partial(sampler, rank=rank) for rank in ranks})
            else:
                SAMPLERS[name] = sampler
        return sampler

    return declare


@samples("col2im")
def col2im(draw):
    kernel, dilation, padding, stride = (draw.ints(2, low, 3) for low in (1, 1, 0, 1))
    extents = spans(kernel, dilation)
    sizes = [span + draw.size(0, 6) for span in extents]
    counts = [
        (size + 2 * pad - span) // step + 1
        for size, pad, span, step in zip(sizes, padding, extents, stride, strict=True)
    ]
    shape = [*draw.shape(draw.randint(0, 1), 0, 3), draw.randint(1, 3) * math.prod(kernel), math.prod(counts)]
    return draw.tensor(shape, (*FLOATS, torch.bool)), sizes, kernel, dilation, padding, stride


def image(draw, least, dtypes=FLOATS, *, batched=False):
    """A tensor whose last axes have at least these sizes."""
    batch = draw.shape(1 if batched else draw.randint(0, 1), 0 if draw.random() < 0.1 else 1, 2)
    return draw.tensor([*batch, draw.randint(1, 3), *(size + draw.size(0, 4) for size in least)], dtypes)


def anything(draw, low=0, high=4, dtypes=DTYPES):
    """A tensor of a rank from `low` to `high`, now and then empty."""
    return draw.tensor(draw.shape(draw.randint(low, high), 0 if draw.random() < 0.2 else 1, 4), dtypes)


def some(draw, required, *optional):
    """The arguments, without some of those at the end that have defaults."""
    return *required, *optional[: max(draw.randint(0, len(optional)), draw.randint(0, len(optional)))]


def spans(kernel, dilation):
    return [step * (size - 1) + 1 for size, step in zip(kernel, dilation, strict=True)]


@samples("im2col")
def im2col(draw):
    kernel, dilation, padding, stride = (draw.ints(2, low, 3) for low in (1, 1, 0, 1))
    return image(draw, spans(kernel, dilation), (*FLOATS, torch.bool)), kernel, dilation, padding, stride


@samples("unfold", "unfold_copy")
def unfold(draw):
    x = anything(draw)
    return x, draw.axis(x.ndim), draw.randint(0, 3), draw.randint(1, 3)


def pool(draw, rank):
    kernel = draw.ints(rank, 1, 4)
    stride = draw.choice([[], draw.ints(rank, 1, 4), draw.ints(rank, 1, 4)])
    if rank > 1 and draw.random() < 0.2:
        kernel = kernel[:1] * rank
        return kernel, kernel[:1], stride[:1], [draw.randint(0, kernel[0] // 2)]
    return kernel, kernel, stride, [draw.randint(0, size // 2) for size in kernel]


@samples("avg_pool{}d")
def average_pool(draw, rank):
    least, kernel, *settings = pool(draw, rank)
    divisor = [draw.choice([None, 1, 3, -2])] if rank > 1 else []
    return some(
        draw, (image(draw, least, (*FLOATS, torch.int64)), kernel), *settings, draw.flag(), draw.flag(), *divisor
    )


@samples("max_pool{}d", "max_pool{}d_with_indices")
def max_pool(draw, rank):
    least, kernel, *settings = pool(draw, rank)
    dilation = draw.ints(rank, 1, 2)
    x = image(draw, spans(least, dilation), NUMBERS)
    if draw.special and x.is_floating_point() and draw.random() < 0.3:
        x = torch.where(x > 1, x, -math.inf)
    return some(draw, (x, kernel), *settings, dilation, draw.flag())


@samples("adaptive_max_pool{}d", "adaptive_avg_pool{}d")
def adaptive_pool(draw, rank):
    return image(draw, draw.ints(rank, 1, 6)), draw.ints(rank, 1, 7)


@samples("_adaptive_avg_pool{}d", ranks=(2, 3))
def adaptive_pool_to_dynamic_sizes(draw, rank):
    return image(draw, draw.ints(rank, 1, 6)), draw.shape(rank, 1, 7)


@samples("max_unpool{}d", ranks=(2, 3))
def unpool(draw, rank):
    kernel, stride = draw.ints(rank, 1, 3), draw.ints(rank, 1, 3)
    x = image(draw, kernel, (torch.float32, torch.float64))
    sizes = list(x.shape[-rank:])
    pooling = getattr(F, f"max_pool{rank}d")
    pooled, indices = pooling(x, kernel, stride, return_indices=True)
    if not any(size % count for size, count in zip(sizes, pooled.shape[-rank:], strict=True)):
        stride = kernel = [size // count for size, count in zip(sizes, pooled.shape[-rank:], strict=True)]
        pooled, indices = pooling(x, kernel, return_indices=True)
    return pooled, indices, sizes, *([stride, [0] * 3] if rank == 3 else [])


def convolution(draw, rank, transposed, batched=False):
    """Input, weight, bias, stride, padding, dilation, output padding and groups."""
    kernel, stride, padding, dilation = (draw.ints(rank, low, high) for low, high in ((1, 3), (1, 3), (0, 2), (1, 2)))
    groups, inputs, outputs = draw.ints(3, 1, 3)
    dtype = draw.choice(FLOATS)
    batch = draw.shape(1 if batched else draw.randint(0, 1), 1, 2)
    x = draw.tensor([*batch, groups * inputs, *(span + draw.size(0, 3) for span in spans(kernel, dilation))], dtype)
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    weight = draw.tensor([*channels, *kernel], dtype, special=False)
    bias = draw.tensor([groups * outputs], dtype, special=False) if draw.flag() else None
    extra = [draw.randrange(max(pair)) if transposed else 0 for pair in zip(stride, dilation, strict=True)]
    return x, weight, bias, stride, padding, dilation, extra, groups


@samples("conv{}d")
def forward_convolution(draw, rank):
    *arguments, _, groups = convolution(draw, rank, False)
    return *arguments, groups


@samples("conv{}d.padding")
def convolution_with_named_padding(draw, rank):
    x, weight, bias, stride, _, dilation, _, groups = convolution(draw, rank, False)
    stride, padding = draw.choice([(stride, "valid"), ([1] * rank, "same")])
    return x, weight, bias, stride, padding, dilation, groups


@samples("conv_transpose{}d.input", ranks=(2, 3))
@samples("conv_transpose{}d", ranks=(1,))
def transposed_convolution(draw, rank):
    *arguments, dilation, extra, groups = convolution(draw, rank, True)
    return *arguments, extra, groups, dilation


@samples("convolution")
def any_convolution(draw):
    transposed = draw.flag()
    *arguments, extra, groups = convolution(draw, draw.randint(1, 3), transposed, batched=True)
    return *arguments, transposed, extra, groups


@samples("_convolution")
def convolution_with_flags(draw):
    return *any_convolution(draw), False, False, True, True


def resizing(draw, rank, is_vec, *align_corners):
    """Special values come only with steps that floats hold exactly: else rounding decides which taps have no weight."""
    x = image(draw, [1] * rank, (*FLOATS, torch.uint8), batched=True)
    scales = [
        draw.choice([0.5, 1.0, 2.0, 4.0] if draw.special else [0.6, 1.0, 1.3, 2.0, 2.5, 3.0]) for _ in range(rank)
    ]
    scaled = [int(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    if draw.special and any(align_corners):
        sizes, scales = [(size - 1) * draw.choice([1, 2, 4]) + 1 for size in x.shape[2:]], None
    elif draw.flag():
        sizes = None if is_vec else scaled
    elif draw.special:
        sizes, scales = [draw.choice([1, 2, 4, 8, size]) for size in x.shape[2:]], None
    else:
        sizes, scales = draw.choice([scaled, draw.shape(rank, 1, 9)]), None
    return x, sizes, *align_corners, *([scales] if is_vec else scales or [])


def is_antialiased_soundly(x, sizes, _, *scales):
    """Torch repeats the first row of a result of width 1, and its gradient resizes an axis that its values keep."""
    scales = (scales[0] or () if len(scales) == 1 else scales) or (1, 1)
    sizes = sizes or [int(size * scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    return sizes[1] > 1 and all(
        new != old or scale == 1 for new, old, scale in zip(sizes, x.shape[2:], scales, strict=True)
    )


for _name, _ranks in {
    "upsample_nearest{}d": (1, 2, 3),
    "_upsample_nearest_exact{}d": (1, 2, 3),
    "upsample_linear{}d": (1,),
    "upsample_bilinear{}d": (2,),
    "upsample_trilinear{}d": (3,),
    "upsample_bicubic{}d": (2,),
    "_upsample_bilinear{}d_aa": (2,),
    "_upsample_bicubic{}d_aa": (2,),
    "_upsample_lanczos{}d_aa": (2,),
}.items():
    for _overload in ("default", "vec"):

        @samples(f"{_name}.{_overload}", ranks=_ranks)
        def upsample(draw, rank, is_vec=_overload == "vec", aligns="nearest" not in _name, antialiases="_aa" in _name):
            while True:
                arguments = resizing(draw, rank, is_vec, *([draw.flag()] if aligns else []))
                if not antialiases or is_antialiased_soundly(*arguments):
                    return arguments


@samples("grid_sampler_{}d", ranks=(2, 3))
def grid_sampler(draw, rank):
    x = image(draw, [1] * rank, (torch.float32, torch.float64), batched=True)
    grid = draw.tensor([x.shape[0], *draw.shape(rank), rank], x.dtype, special=False) * draw.choice([0.5, 2])
    if draw.flag():
        grid = (grid * 4).round() / 4  # On the edges, and halfway between pixels.
    return x, grid, draw.randrange(5 - rank), draw.randrange(3), draw.flag()


@samples("grid_sampler")
def any_grid_sampler(draw):
    return grid_sampler(draw, draw.randint(2, 3))


@samples("affine_grid_generator")
def affine_grid(draw):
    rank, batch = draw.randint(2, 3), draw.size()
    return draw.tensor([batch, rank, rank + 1]), [batch, 2, *draw.shape(rank)], draw.flag()


@samples("reflection_pad{}d", "replication_pad{}d")
def image_pad(draw, rank):
    return image(draw, [3] * rank, NUMBERS), draw.ints(2 * rank, -1, 3)


@samples("_pad_circular")
def circular_pad(draw):
    return image_pad(draw, draw.randint(1, 3))


@samples("constant_pad_nd")
def constant_pad(draw):
    x = anything(draw)
    values = [0, 1, 2.5, *([-math.inf, math.nan] if x.is_floating_point() else [])]
    return some(draw, (x, draw.ints(2 * draw.randint(0, x.ndim), -1, 3)), draw.choice(values))


@samples("pad")
def pad(draw):
    mode = draw.choice(["constant", "reflect", "replicate", "circular"])
    x, widths, *value = constant_pad(draw) if mode == "constant" else circular_pad(draw)
    return x, widths, mode, *value


@samples("pixel_shuffle")
def pixel_shuffle(draw):
    factor = draw.randint(1, 3)
    return draw.tensor(
        [*draw.shape(draw.randint(0, 2)), factor**2 * draw.randint(1, 2), *draw.shape(2)], DTYPES
    ), factor


@samples("pixel_unshuffle")
def pixel_unshuffle(draw):
    x, factor = pixel_shuffle(draw)
    return F.pixel_shuffle(x, factor), factor


@samples("channel_shuffle", "native_channel_shuffle")
def channel_shuffle(draw):
    groups = draw.randint(1, 3)
    return draw.tensor([draw.size(), groups * draw.randint(1, 3), *draw.shape(draw.randint(1, 3))], DTYPES), groups


def axes(draw, x, count):
    """Distinct axes, some of them negative."""
    return [axis - x.ndim * draw.randint(0, 1) for axis in draw.sample(range(x.ndim), count)]


@samples("permute")
def permute(draw):
    x = anything(draw, 3, 7)
    return x, axes(draw, x, x.ndim)


@samples("transpose.int", "movedim.int")
def transpose(draw):
    x = anything(draw, 2, 7)
    return x, draw.axis(x.ndim), draw.axis(x.ndim)


@samples("movedim.intlist")
def movedim(draw):
    x = anything(draw, 2)
    return x, axes(draw, x, 2), axes(draw, x, 2)


@samples("t", "fliplr", "flipud")
def matrix(draw):
    return (anything(draw, 1, 2),)


@samples("roll")
def roll(draw):
    x = anything(draw)
    dims = [draw.axis(x.ndim) for _ in range(draw.randint(0, x.ndim))]
    return x, draw.ints(max(len(dims), 1), -7, 7), dims


@samples("flip")
def flip(draw):
    x = anything(draw)
    return x, axes(draw, x, draw.randint(0, x.ndim))


@samples("rot90")
def rot90(draw):
    x = anything(draw, 2)
    return some(draw, [x], draw.randint(-5, 5), axes(draw, x, 2))


@samples("repeat", "tile")
def repeat(draw):
    return anything(draw, 0, 3), draw.ints(draw.randint(0, 4), 0 if draw.random() < 0.2 else 1, 3)


@samples("expand")
def expand(draw):
    sizes = draw.shape(draw.randint(0, 4), 0, 4)
    own = [1 if draw.flag() else size for size in sizes[draw.randint(0, 1) :]]
    return draw.tensor(own, DTYPES), [*sizes[:1], *(-1 if draw.random() < 0.2 else size for size in sizes[1:])]


@samples("repeat_interleave.self_int")
def interleave(draw):
    x = anything(draw)
    return some(draw, (x, draw.randint(0, 3)), draw.axis(x.ndim))


@samples("repeat_interleave.Tensor")
def interleaved_places(draw):
    repeats = draw.integers([draw.size(0, 5)], 0, 3, draw.choice([torch.int32, torch.int64]))
    return call(repeats, output_size=int(repeats.sum()) if draw.flag() else None)


@samples("repeat_interleave.self_Tensor")
def interleave_by_tensor(draw):
    x = anything(draw, 1)
    dim = draw.choice([None, draw.axis(x.ndim)])
    return x, draw.integers(draw.choice([[], [1], [x.numel() if dim is None else x.shape[dim]]]), 0, 3), dim


@samples("cat", "concat", "concatenate")
def cat(draw):
    x = anything(draw, 1)
    dim = draw.axis(x.ndim)
    shapes = [list(x.shape) for _ in range(draw.randint(0, 3))]
    for shape in shapes:
        shape[dim] = draw.size(0, 3)
    return [x, *(draw.tensor(shape, x.dtype) for shape in shapes)], dim


@samples("hstack", "vstack", "dstack", "block_diag")
def equal_tensors(draw):
    x = anything(draw, 0, 3)
    return ([x, *(draw.tensor(x.shape, x.dtype) for _ in range(draw.randint(0, 2)))],)


@samples("stack")
def stack(draw):
    (tensors,) = equal_tensors(draw)
    return tensors, draw.axis(tensors[0].ndim + 1)


@samples("split.Tensor", "chunk")
def split(draw):
    x = anything(draw, 1)
    return x, draw.randint(1, 3), draw.axis(x.ndim)


@samples("split_with_sizes")
def split_with_sizes(draw):
    x, first, dim = split(draw)
    return x, [first, x.shape[dim] - first], dim


@samples("unbind.int")
def unbind(draw):
    return split(draw)[::2]


@samples("select.int")
def select(draw):
    x = anything(draw, 1)
    return x, draw.axis(x.ndim), draw.randint(-3, 2)


@samples("narrow")
def narrow(draw):
    return *select(draw), draw.randint(0, 2)


@samples("slice.Tensor")
def sliced(draw):
    x = anything(draw, 1)
    start, end = draw.choice([None, 0, 1, 2, -2, -9]), draw.choice([None, 2**63 - 1, -1, 3, 0, 9])
    return some(draw, [x], draw.axis(x.ndim), start, end, draw.randint(1, 3))


@samples("diagonal", "diagonal_copy")
def diagonal(draw):
    x = anything(draw, 2)
    return x, draw.randint(-3, 3), *axes(draw, x, 2)


def scatter_into(view, sampler):
    def sample(draw):
        x, *settings = sampler(draw)
        try:
            shape = view(x, *settings).shape
        except IndexError:
            shape = []
        return x, draw.tensor(shape, x.dtype), *settings

    return sample


samples("slice_scatter")(scatter_into(torch.ops.aten.slice.Tensor, sliced))
samples("select_scatter")(scatter_into(torch.select, select))
samples("diagonal_scatter")(scatter_into(torch.diagonal, diagonal))


@samples("tril", "triu", "diag", "diagflat")
def triangle(draw):
    return some(draw, [anything(draw, 1, 3)], draw.randint(-3, 3))


@samples("diag_embed")
def diag_embed(draw):
    x = anything(draw, 1, 3)
    return some(draw, [x], draw.randint(-2, 2), *axes(draw, x[None], 2))


@samples("as_strided", "as_strided_copy")
def as_strided(draw):
    x = draw.tensor(draw.shape(3, 2, 4), DTYPES)
    rank = draw.randint(0, 3)
    return some(draw, (x.permute(axes(draw, x, 3)), draw.ints(rank, 1, 3), draw.ints(rank, 0, 4)), draw.randint(0, 3))
