from .tolerance import checked  # noqa: F401  OLD
