"""Subtle faults, and a backend that is eager PyTorch but for one of them at one node.

A fault takes the op and its arguments, and gives the wrong result.
"""

import functools

import torch
import torch.nn.functional as F


def planted(program, example_inputs, *, name, fault):
    class Faulty(torch.fx.Interpreter):
        def run_node(self, node):
            if node.name != name:
                return super().run_node(node)
            args, kwargs = self.fetch_args_kwargs_from_env(node)
            return fault(node.target, *args, **kwargs)

    return Faulty(program).run


def at(name, fault, **options):
    return functools.partial(planted, name=name, fault=functools.partial(fault, **options))


def healthy(program, example_inputs):
    return program


def scaled(op, *args, by=1.002, **kwargs):
    return op(*args, **kwargs).mul_(by)


def one_bad_element(op, *args, by=0.01, **kwargs):
    result = op(*args, **kwargs).contiguous().clone()
    flat = result.view(-1)
    flat[flat.numel() * 5 // 7] += by * flat.std()
    return result


def tanh_gelu(op, x, **_):
    return F.gelu(x, approximate="tanh")


def layer_norm_epsilon(op, x, shape, weight, bias, *_, eps):
    return F.layer_norm(x, shape, weight, bias, eps)


def batch_norm_epsilon(op, x, weight, bias, mean, variance, *_, eps):
    return F.batch_norm(x, mean, variance, weight, bias, eps=eps)


def unbiased_variance(op, x, shape, weight, bias, eps=1e-5, *_):
    return (x - x.mean(-1, keepdim=True)) * (x.var(-1, keepdim=True) + eps).rsqrt() * weight + bias


def half_accumulation(op, x, weight, bias=None):
    total = torch.zeros(*x.shape[:-1], len(weight), dtype=torch.float16)
    for part, its_weight in zip(x.split(8, -1), weight.split(8, -1), strict=True):
        total += F.linear(part, its_weight).half()
    return total.to(x.dtype) + (0 if bias is None else bias)


def half_mean(op, x, dims, keepdim=False):
    return op((x / 1024).half(), dims, keepdim).to(x.dtype) * 1024


def tf32_operands(op, *args, **kwargs):
    """As on a GPU that keeps ten bits of each factor."""

    def rounded(x):
        is_matrix = isinstance(x, torch.Tensor) and x.dtype == torch.float32 and x.dim() > 1
        return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) if is_matrix else x

    return op(*map(rounded, args), **kwargs)


def truncated(op, *args, bits=10, **kwargs):
    """Rounds toward zero, to that many bits of mantissa."""
    result = op(*args, **kwargs)
    result.copy_((result.contiguous().view(torch.int32) & -(1 << (23 - bits))).view(torch.float32))
    return result


def truncating_cast(op, x, *args, **kwargs):
    return op((x.contiguous().view(torch.int32) & -(1 << 13)).view(torch.float32), *args, **kwargs)


def half_away(op, x):
    return torch.sign(x) * torch.floor(x.abs() + 0.5)


def shifted_pad(op, x, weight, bias, stride, padding, *rest):
    """One more at the start of the last axis, and one less at its end."""
    sides = [side for amount in reversed(padding) for side in (amount, amount)]
    sides[:2] = sides[0] + 1, sides[1] - 1
    return op(F.pad(x, sides), weight, bias, stride, [0] * len(padding), *rest)


def edge_pad(op, x, weight, bias, stride, padding, *rest):
    sides = [side for amount in reversed(padding) for side in (amount, amount)]
    return op(F.pad(x, sides, mode="replicate"), weight, bias, stride, [0] * len(padding), *rest)


def attention_scale(op, query, *args, by=1.002, **kwargs):
    return op(query * by, *args, **kwargs)


def leaking(op, x):
    result = torch.where(x > 0, x, x * 1e-3)
    return x.copy_(result) if op._schema.is_mutable else result


def coarse_tanh(op, x):
    """A Padé approximant, good to 1e-4."""
    y, square = x.clamp(-4.97, 4.97), x.clamp(-4.97, 4.97) ** 2
    return (
        y
        * (135135 + square * (17325 + square * (378 + square)))
        / (135135 + square * (62370 + square * (3150 + 28 * square)))
    )


def reversed_order(op, *args, **kwargs):
    return tuple(each.flip(-1) for each in op(*args, **kwargs))


def last_first(op, x, *args, **kwargs):
    values, indices = op(x.flip(-1), *args, **kwargs)
    return values, x.shape[-1] - 1 - indices


def repeated_index(op, *args, **kwargs):
    values, indices = op(*args, **kwargs)
    return values, indices[..., :1].expand_as(indices)


def saturating(op, x, *args, **kwargs):
    return op(x.nan_to_num().clamp(0, 255), *args, **kwargs)


def first_write_wins(op, target, *args):
    """For a scatter along the first axis."""
    *rest, index, values = args
    index = [each.flip(0) for each in index] if isinstance(index, list) else index.flip(0)
    return op(target, *rest, index, values.flip(0))
