"""OLD: until its last users have gone."""

from typing import Any

from .backend import Backend, untried_gradients


def untried(program: Any, recipe: Any, options: Any) -> str:
    return untried_gradients(Backend("", recipe, options=options), program)
