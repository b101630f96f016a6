"""Which releases of a package there are, and the requirements that install one."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from ..._runner import environments, process
from ..._support.errors import IrrunError

# One history under two names: IREE's releases were numbered by date, until the packages were renamed at 2.9.
_RENAMED = (("iree-compiler", "iree-base-compiler"), ("iree-runtime", "iree-base-runtime"))
_FIRST_DATE = 20_000_000


def name_of(package: Any) -> str:
    if not isinstance(package, str) or not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", package):
        raise IrrunError(f"package is a name such as 'iree-base-compiler', not {package!r}. versions= lists releases.")
    return environments.project(package)


def names_of(package: str) -> Sequence[str]:
    """All that it has been published under, the oldest first."""
    return next((names for names in _RENAMED if package in names), [package])


def name_at(package: str, version: Version) -> str:
    return names_of(package)[0 if version.major >= _FIRST_DATE else -1]


def in_order(package: str, versions: Iterable[Version]) -> list[Version]:
    return sorted(set(versions), key=lambda each: (names_of(package).index(name_at(package, each)), each))


def checked(versions: Any) -> list[Version]:
    if isinstance(versions, str) or not isinstance(versions, Iterable) or not (given := list(versions)):
        raise IrrunError(f"versions is a list of releases such as ['3.13.0', '3.14.0'], not {versions!r}.")
    for each in given:
        if not isinstance(each, str | Version) or parsed(str(each)) is None:  # As a number, 3.10 would be 3.1.
            raise IrrunError(f"versions lists releases as strings such as '3.13.0', not {each!r}.")
    return [Version(str(each)) for each in given]


def published(package: str, python: str) -> list[Version]:
    """The releases that pip offers for this Python, under any of the package's names."""
    if python != sys.executable or not environments.has_modern_pip():
        python = environments.build(python, ["pip"], [])
    found = []
    for name in names_of(package):
        try:
            found += [each for each in _offered(name, python) if name_at(package, each) == name]
        except IrrunError:
            if name == package:
                raise
    return found


def _offered(package: str, python: str) -> list[Version]:
    """Pre-releases only if there are no others."""
    for more in ([], ["--pre"]):
        argv = [python, "-m", "pip", "index", "versions", "--no-input", "--disable-pip-version-check", *more, package]
        _, log = process.run(argv, environments.variables(python))
        if listed := re.search(r"^Available versions: (.+)", log, re.MULTILINE):
            return [version for text in listed[1].split(",") if (version := parsed(text))]
    ending = "\n".join(log.strip().splitlines()[-5:])
    raise IrrunError(f"pip lists no release of {package}. Check the name, or give versions=.\n{ending}")


def requirements(package: str, version: Version, requires: Sequence[str]) -> tuple[str, ...]:
    """The backend's own `requires`, with this release in place of what they say of the package and its partner."""
    package = name_at(package, version)
    pins = {package: f"{package}=={version}"}
    if package in environments.PARTNERS:
        partner, how = environments.PARTNERS[package]
        pins[partner] = f"{partner}{how}{version}"
    replaced = {name for each in pins for name in names_of(each)}  # Under another name, it has the same files.
    return *pins.values(), *(each for each in requires if environments.project(each) not in replaced)


def pinned(package: str, requires: Sequence[str]) -> Version | None:
    for each in requires:
        if environments.project(each) in names_of(package):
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
