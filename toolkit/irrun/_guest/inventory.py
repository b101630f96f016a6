"""`python inventory.py` prints the installed packages as JSON: for each name, its version and a digest of its files."""

import hashlib
import importlib.metadata
import json

if __name__ == "__main__":
    found = {}
    for package in reversed(list(importlib.metadata.distributions())):  # The first on the path is the one imported.
        metadata = package.metadata
        # Scripts and bytecode hold the environment's own path, and the rest is the same on every machine.
        record = (package.read_text("RECORD") or "").splitlines()
        files = sorted(line for line in record if not line.startswith("..") and ".pyc," not in line)
        if metadata and metadata["Name"]:
            found[metadata["Name"]] = [metadata["Version"], hashlib.sha256("".join(files).encode()).hexdigest()[:16]]
    print(json.dumps(found))
