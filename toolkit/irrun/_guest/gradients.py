"""The backward pass that every run makes, eager or compiled, so that their gradients can be compared."""

from __future__ import annotations

import torch


def backward(outputs: list[torch.Tensor]) -> bool:
    """Run a backward pass from those of `outputs` that require a gradient. False if none does.

    If the first of them is a scalar it is the loss. Otherwise each gets seeded normal values as its gradient: with
    ones, the gradient through a softmax or a norm would be zero, right or wrong.
    """
    roots = [output for output in outputs if output.requires_grad]
    if not roots:
        return False
    if roots[0].dim() == 0:
        roots = roots[:1]
        gradients = [torch.ones((), dtype=roots[0].dtype, device=roots[0].device)]
    else:
        gradients = []
        for seed, root in enumerate(roots, 7919):  # Not the seeds that inputs are usually drawn with.
            dtype = torch.complex64 if root.is_complex() else torch.float32
            drawn = torch.randn(root.shape, generator=torch.Generator().manual_seed(seed), dtype=dtype, device="cpu")
            gradients.append(drawn.to(root.device, root.dtype))
    with torch.autocast(roots[0].device.type, enabled=False):
        torch.autograd.backward(roots, gradients)
    return True
