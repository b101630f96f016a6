"""ONNX kernels. Importing this package registers those of every module in it.

Operands arrive by position, omitted ones as None, and attributes by keyword: tensors as arrays, lists as tuples. So a
parameter that may be given either way serves the opsets on both sides of an attribute's move to the operands. A kernel
that names `opset` or `n_outputs` gets those of its node. It returns one value or a tuple of several; a list is one
value, a sequence. Where the op's schema gives a result the type of an operand, the executor converts it to that dtype.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
