"""ATen kernels. Importing this package registers those of every module in it.

Arguments arrive as the op's schema orders them, defaults filled in: positional ones by position, keyword-only ones by
name. Lists are tuples, a dtype is a `numpy.dtype`, and a layout, device or memory format is its name. In-place and
`out=` overloads use the kernel of the functional op. A kernel returns an array, or a sequence of them.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
