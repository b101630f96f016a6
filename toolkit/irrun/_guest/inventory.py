"""`python inventory.py` prints the installed packages as JSON: for each name, its version and a digest of its files."""

import hashlib
import importlib.metadata
import json
import re

if __name__ == "__main__":
    found = {}
    for package in reversed(list(importlib.metadata.distributions())):  # The first on the path is the one imported.
        # Parsing every package's metadata in full takes several times as long.
        text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
        name, version = (re.search(rf"^{key}: *(\S+)", text, re.MULTILINE) for key in ("Name", "Version"))
        # Scripts and bytecode hold the environment's own path, and the rest is the same on every machine.
        record = (package.read_text("RECORD") or "").splitlines()
        files = sorted(line for line in record if not line.startswith("..") and ".pyc," not in line)
        if name and version:
            found[name[1]] = [version[1], hashlib.sha256("".join(files).encode()).hexdigest()[:16]]
    print(json.dumps(found))
