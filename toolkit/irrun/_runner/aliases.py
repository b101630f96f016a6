"""Plain names for awkward paths. Inductor and IREE do not quote theirs in command lines, and LLVM fills in each `%`."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

_AWKWARD = re.compile(r"[^\w/.+@,=:-]")
_FOLDERS = ("TMPDIR", "TEMP", "TMP", "TORCHINDUCTOR_CACHE_DIR")


def interpreter(python: str) -> str:
    """Python finds its packages, and so a compiler its libraries and tools, by the path that it was started with."""
    path = Path(python)
    return str(Path(_alias(str(path.parent.parent)), path.parent.name, path.name))


def variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: _alias(value) if name in _FOLDERS else value for name, value in environ.items()}


def _alias(folder: str) -> str:
    """A link to `folder`, always the same one, since inductor's cache holds paths."""
    if os.name != "posix" or not _AWKWARD.search(folder):
        return folder
    target, links = os.path.abspath(folder), Path(f"/tmp/irrun-links-{os.getuid()}")
    link = links / hashlib.sha256(os.fsencode(target)).hexdigest()[:16]
    with contextlib.suppress(OSError):
        links.mkdir(mode=0o700, exist_ok=True)
        if links.lstat().st_uid == os.getuid() and not links.is_symlink():  # Else another user could redirect it.
            os.makedirs(target, exist_ok=True)
            for each in links.iterdir():
                if not each.exists():
                    each.unlink(missing_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(target)
            return str(link)
    return folder
