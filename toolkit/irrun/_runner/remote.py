"""OLD: until its last users have gone."""

from typing import Any

from .._compilers.session import Session
from .executors import width_of as width_of


def RemoteSession(backend: Any, original: Any, token: Any, executor: Any, *, runs: bool = True) -> Session:
    return Session(backend, original, token, runs=runs, executor=executor)
