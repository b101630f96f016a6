import pytest

import irrun


@pytest.fixture
def register():
    """`register_rewrite`, undone after the test."""
    ops = []

    def add(op, function, **facts):
        ops.append(op)
        irrun.register_rewrite(op, function, **facts)

    yield add
    for op in ops:
        irrun.register_rewrite(op, None)
