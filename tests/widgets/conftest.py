import pytest

from widgets.harness import BROWSER, Shown, chromium


@pytest.fixture(scope="module")
def browser():
    if BROWSER is None:
        pytest.skip("no Chromium or Chrome on PATH")
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser):
    """`show(pane_or_debugger, dark=, width=, height=)` gives a `Shown`. An error in its page fails the test."""
    views = []

    def show(subject, **options):
        views.append(Shown(browser, subject, **options))
        return views[-1]

    yield show
    errors = [error for view in views for error in view.errors]
    for view in views:
        view.close()
    assert errors == []
