"""The pretrained models as torch.onnx.export writes them, each exported once in a process."""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np


@functools.cache
def onnx_path(name):
    """`model.onnx` for a function of `pretrained`. Beside it are `inputs.npz` and eager PyTorch's `expected.npz`."""
    import torch

    import pretrained

    folder = Path(tempfile.mkdtemp(prefix="irrun-export-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    model, kwargs = getattr(pretrained, name)()
    kwargs = dict(kwargs)
    torch.onnx.export(model.eval(), (), folder / "model.onnx", kwargs=kwargs, dynamo=True, verbose=False)
    np.savez(folder / "inputs.npz", **{key: value.numpy() for key, value in kwargs.items() if torch.is_tensor(value)})
    np.savez(folder / "expected.npz", *pretrained.eager_outputs(model, kwargs))
    return folder / "model.onnx"
