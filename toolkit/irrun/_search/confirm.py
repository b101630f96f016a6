"""Before an op is blamed: does its reproducer show the failure in a process of its own?"""

from __future__ import annotations

from .culprit import Culprit
from .search import Flaky, Search

_WHEN_IN_DOUBT = 8


def confirm(search: Search, culprit: Culprit) -> None:
    """Set `culprit.confirmed`, or its `note`. Raises `Flaky` if the failure does not repeat."""
    trials = search.trials
    reproducer = culprit._make_reproducer(trials.session, trials.call)
    reproducer.confirm(trials.call)
    culprit.confirmed, culprit.note = reproducer.confirmed, reproducer.note
    if culprit.confirmed:
        return
    if not reproducer.script.obstacle:
        search.insist(_WHEN_IN_DOUBT)
    if search.matching(trials.repeat(search.best, fresh=True)) is None:
        raise Flaky
