"""A second device for torch, named "card", which needs no hardware. It computes on the CPU."""

import hashlib
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import filelock

SOURCE = Path(__file__).with_name("card.cpp")


def installed(cache):
    """A folder for PYTHONPATH, with which every process that imports torch has the device, as it would a vendor's."""
    import torch
    from torch.utils import cpp_extension

    folder = cache / hashlib.sha256(SOURCE.read_bytes() + Path(__file__).read_bytes()).hexdigest()[:12]
    entries = folder / torch.__version__ / "card-1.dist-info" / "entry_points.txt"
    site = entries.parents[1]
    entries.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "lock"):
        if not entries.exists():
            paths = [f"-I{each}" for each in cpp_extension.include_paths()]
            paths += [f"-L{each}" for each in cpp_extension.library_paths()]
            flags = ["-std=c++20", "-shared", "-fPIC", "-w", *paths, "-lc10", "-ltorch_cpu"]
            subprocess.run(["g++", SOURCE, *flags, "-o", site / "card.so"], check=True)
            (site / "torch_card.py").write_bytes(Path(__file__).read_bytes())
            entries.with_name("METADATA").write_text("Name: card\nVersion: 1\n")
            entries.write_text("[torch.backends]\ncard = torch_card:load\n")
    return site


def load():
    import ctypes

    torch = sys.modules["torch"]
    ctypes.CDLL(str(Path(__file__).with_name("card.so")))
    torch.utils.rename_privateuse1_backend("card")
    facts = {"is_available": True, "is_initialized": True, "current_device": 0, "device_count": 1}
    facts |= {"_is_in_bad_fork": False, "manual_seed_all": None, "set_rng_state": None}
    facts |= {"get_rng_state": torch.zeros(1), "get_amp_supported_dtype": [torch.float16, torch.bfloat16]}
    module = SimpleNamespace(**{name: lambda *_, value=value, **__: value for name, value in facts.items()})
    torch._register_device_module("card", module)
