"""`python inventory.py` prints the installed packages as JSON: for each name, its version and a digest of its files."""

from __future__ import annotations

import hashlib
import importlib.metadata
import importlib.util
import json
import pathlib
import re


def last_edit(package: importlib.metadata.Distribution, name: str) -> list[str]:
    """When a package that is installed as editable last changed, which its record does not show."""
    is_editable = json.loads(package.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable")
    if not is_editable or name.startswith("irrun"):
        return []
    tops = (package.read_text("top_level.txt") or name.replace("-", "_")).split()
    specs = filter(None, (importlib.util.find_spec(top) for top in tops if top.isidentifier()))
    places = [pathlib.Path(each) for spec in specs for each in spec.submodule_search_locations or [spec.origin or ""]]
    files = (file for place in places for file in (place, *place.rglob("*")) if file.suffix != ".pyc")
    return [str(max((file.stat().st_mtime_ns for file in files if file.is_file()), default=0))]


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
            files += last_edit(package, name[1])
            found[name[1]] = [version[1], hashlib.sha256("".join(files).encode()).hexdigest()[:16]]
    print(json.dumps(found))
