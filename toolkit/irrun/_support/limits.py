"""The limits past which irrun refuses a program. docs/loading.md lists them."""

MAX_TEXT_BYTES = 1 << 30
MAX_OPS = 2_000_000
MAX_NESTING = 64  # Of regions and calls together, and of brackets in a type or an attribute.
MAX_RANK = 64  # NumPy's own.
MAX_RESULTS = 100_000  # Of one op.
MAX_ITERATIONS = 100_000  # Of one loop.
