"""nbval compares what the notebooks print. Pictures and HTML hold generated ids, and stderr holds install notices."""


def pytest_collectstart(collector):
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html", "image/svg+xml", "stderr")
