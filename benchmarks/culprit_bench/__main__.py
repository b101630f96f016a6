"""One job in a process of its own: `python -m culprit_bench TOOL CASE FOLDER`."""

import importlib
import json
import resource
import sys
from pathlib import Path

from . import work
from .cases import Case

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A planted crash should not wait for a core file.
tool, case, folder = sys.argv[1], Case(**json.loads(sys.argv[2])), Path(sys.argv[3])
if tool == "write_onnx":
    work.write_onnx(case, folder)
elif tool == "use_inductor":  # As for any user, its cache then has what all models share, and nothing of this one.
    import torch

    torch.compile(torch.cos)(torch.ones(3))
else:
    importlib.import_module(f"culprit_bench.with_{tool}").search(case, folder)
