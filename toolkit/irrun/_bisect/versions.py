"""Which releases of a package there are, and the requirements that install one."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from .._backends import environments, process
from .._errors import IrrunError

# Packages that work only with a partner of the same release. jax has had releases that came with no new jaxlib.
_PAIRS = (
    ("iree-base-compiler", "iree-base-runtime", "=="),
    ("iree-compiler", "iree-runtime", "=="),
    ("jax", "jaxlib", "<="),
)
_PARTNERS = {one: (other, how) for *pair, how in _PAIRS for one, other in (pair, pair[::-1])}


def name_of(package: Any) -> str:
    if not isinstance(package, str) or not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", package):
        raise IrrunError(f"package is a name such as 'iree-base-compiler', not {package!r}. versions= lists releases.")
    return environments.project(package)


def ordered(versions: Any) -> list[Version]:
    if isinstance(versions, str) or not isinstance(versions, Iterable) or not (given := list(versions)):
        raise IrrunError(f"versions is a list of releases such as ['3.13.0', '3.14.0'], not {versions!r}.")
    for each in given:
        if not isinstance(each, str | Version) or parsed(str(each)) is None:  # As a number, 3.10 would be 3.1.
            raise IrrunError(f"versions lists releases as strings such as '3.13.0', not {each!r}.")
    return sorted({Version(str(each)) for each in given})


def published(package: str, python: str) -> list[Version]:
    """The releases that pip offers for this Python; pre-releases only if there are no others."""
    if python != sys.executable or not environments.has_modern_pip():
        python = environments.build(python, ["pip"], [], lambda: None)
    for more in ([], ["--pre"]):
        argv = [python, "-m", "pip", "index", "versions", "--no-input", "--disable-pip-version-check", *more, package]
        _, log = process.run(argv, environments.variables(python), lambda: None)
        if listed := re.search(r"^Available versions: (.+)", log, re.MULTILINE):
            return sorted({version for text in listed[1].split(",") if (version := parsed(text))})
    ending = "\n".join(log.strip().splitlines()[-5:])
    raise IrrunError(f"pip lists no release of {package}. Check the name, or give versions=.\n{ending}")


def requirements(package: str, version: Version, requires: Sequence[str]) -> tuple[str, ...]:
    """The backend's own `requires`, with this release in place of what they say of the package and its partner."""
    pins = {package: f"{package}=={version}"}
    if package in _PARTNERS:
        partner, how = _PARTNERS[package]
        pins[partner] = f"{partner}{how}{version}"
    # Under its other name, IREE would install over these same files.
    replaced = {*pins, *(name for name in _PARTNERS if name.startswith("iree-") and package.startswith("iree-"))}
    return *pins.values(), *(each for each in requires if environments.project(each) not in replaced)


def pinned(package: str, requires: Sequence[str]) -> Version | None:
    for each in requires:
        if environments.project(each) == package:
            try:
                return next((parsed(pin.version) for pin in Requirement(each).specifier if pin.operator == "=="), None)
            except InvalidRequirement as error:
                raise IrrunError(f"requires= lists pip requirements, not {each!r}.") from error
    return None


def parsed(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
