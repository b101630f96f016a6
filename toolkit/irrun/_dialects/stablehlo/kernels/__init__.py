"""StableHLO and CHLO kernels. Importing this package registers those of every module in it.

Operands arrive by position, and attributes by keyword under the spec's names: lists as tuples, tensors as arrays, and
dimension numbers flattened into their fields. An attribute that the op leaves out takes the kernel's default. A kernel
returns its result, or a list of them; a Python tuple is one result, of tuple type. It may also ask for:

- `result_type`, `result_types` and `operand_types`: the declared types;
- `regions`: a `Body` for each region;
- `config`: a custom call's options;
- `node`, and the run's `checks` and `probes`;
- `rng`, a seeded generator, if it is registered with `random=True`.

A custom call to `T` runs the kernel registered as `custom_call.T`.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
