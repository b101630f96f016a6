"""Join the hand-written ES modules into the one that anywidget takes, and their style sheets likewise.

A module may use `import { a, b } from "./other.js";`, `export function`, `export const`, `export class` and
`export default function name`, each at the start of a line. `other.css`, if there is one, comes with `other.js`.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

_ASSETS = Path(__file__).with_name("_assets")
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "\./([\w.-]+)\.js";', re.MULTILINE)
_EXPORT = re.compile(r"^export (default )?((?:async )?(?:function|const|class) (\w+))", re.MULTILINE)


def script(kinds: Iterable[str]) -> str:
    modules = "".join(map(_module, _with_imports(["host", *kinds])))
    return f'const modules = {{}};\n{modules}export default modules["host"].widget(modules);\n'


def styles(kinds: Iterable[str]) -> str:
    return "".join(map(sheet, _with_imports(["host", *kinds])))


def sheet(name: str) -> str:
    path = _ASSETS / f"{name}.css"
    return path.read_text("utf-8") if path.exists() else ""


def _source(name: str) -> str:
    return (_ASSETS / f"{name}.js").read_text("utf-8")


def _with_imports(names: Iterable[str]) -> list[str]:
    """Each comes after those that it imports."""
    needs = ([*_with_imports(each for _, each in _IMPORT.findall(_source(name))), name] for name in names)
    return list(dict.fromkeys(name for each in needs for name in each))


def _module(name: str) -> str:
    source = _source(name)
    exports = ", ".join(f"default: {each}" if default else each for default, _, each in _EXPORT.findall(source))
    body = _EXPORT.sub(r"\2", _IMPORT.sub(r'const \1 = modules["\2"];', source))
    return f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {exports} }};\n}})();\n'
