from ..._judge.alignment.graph import Op  # noqa: F401
