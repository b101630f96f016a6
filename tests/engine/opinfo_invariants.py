"""For ops with more than one right answer: what all the right answers have in common.

Each function takes the outputs, then the sample's arguments, and returns the tensors to compare in their place.
"""

import torch


def _selection(values, indices, x, dim):
    """Among equal elements any index will do, if it points at the value and is used once."""
    if not x.ndim:
        return values, indices
    if indices.ndim < x.ndim:
        values, indices = values.unsqueeze(dim), indices.unsqueeze(dim)
    return values, x.gather(dim, indices).to(values.dtype), indices.sort(dim).values.diff(dim=dim) > 0


def topk(outputs, x, k, dim=-1, largest=True, sorted=True):
    values, indices = outputs[:2]
    if not sorted and x.ndim:
        values, order = values.sort(dim)
        indices = indices.gather(dim, order)
    return _selection(values, indices, x, dim)


def kthvalue(outputs, x, k, dim=-1, keepdim=False):
    return _selection(*outputs[:2], x, dim)


def mode(outputs, x, dim=-1, keepdim=False):
    return _selection(*outputs[:2], x, dim)


def median(outputs, x, dim=None, keepdim=False):
    return outputs if dim is None else _selection(*outputs[:2], x, dim)


def _gram(vectors):
    return vectors.mH @ vectors


def eigh(outputs, *args, **kwargs):
    values, vectors = outputs[:2]
    return values, (vectors * values.unsqueeze(-2)) @ vectors.mH, _gram(vectors)


def linalg_svd(outputs, *args, **kwargs):
    u, s, vh = outputs[:3]
    rank = s.shape[-1]
    return s, (u[..., :rank] * s.unsqueeze(-2)) @ vh[..., :rank, :], _gram(u), _gram(vh.mH)


def svd(outputs, *args, **kwargs):
    u, s, v = outputs[:3]
    return linalg_svd((u, s, v.mH))


def qr(outputs, *args, **kwargs):
    q, r = outputs[:2]
    return (torch.abs(r), q @ r, _gram(q)) if q.ndim > 1 else (_gram(r),)


invariants = {
    "topk": topk,
    "kthvalue": kthvalue,
    "mode": mode,
    "median": median,
    "nanmedian": median,
    "linalg.eigh": eigh,
    "linalg.svd": linalg_svd,
    "svd": svd,
    "linalg.qr": qr,
    "qr": qr,
}
