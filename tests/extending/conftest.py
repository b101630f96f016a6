import pytest

import irrun


@pytest.fixture
def kernel():
    """`register_kernel`, undone after the test."""
    names = []

    def register(name, function, **options):
        names.append(name)
        return irrun.register_kernel(name, function, **options)

    yield register
    for name in names:
        irrun.register_kernel(name, None)


@pytest.fixture
def backend():
    """`register_backend`, undone after the test."""
    names = []

    def register(name, given, **options):
        names.append(name)
        return irrun.register_backend(name, given, **options)

    yield register
    for name in names:
        irrun.register_backend(name, None)
