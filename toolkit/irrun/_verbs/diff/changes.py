from ..._judge.changes import Change  # noqa: F401
