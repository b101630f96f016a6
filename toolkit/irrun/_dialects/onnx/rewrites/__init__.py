"""Rewrites of ONNX's ops. Importing this package declares those of every module in it.

Most are a `formula`: a function like a kernel, whose tensors write the ops that are applied to them.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
