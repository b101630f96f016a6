import dataclasses

import pytest

from irrun._compilers.session import Session
from irrun._judge.failure import Failure
from irrun._judge.outcome import Outcome, failed


@pytest.fixture
def invented(monkeypatch):
    """Search with a predicate on programs in place of a compiler: it returns a message to fail with, or nothing."""
    import irrun

    def search(source, args, predicate, **options):
        def check(session, program, **options):
            session.token.check()
            session.reference(program)
            message = predicate(program)
            outcome = failed(Failure("compile", message), message) if message else Outcome("ok")
            return dataclasses.replace(outcome, versions={"torch": "any"})

        monkeypatch.setattr(Session, "check", check)
        monkeypatch.setattr(Session, "check_calls", lambda session, programs, **_: [session.check(programs[0])])
        # Its reproducer cannot stand alone, so that confirming asks the predicate and starts no process.
        opaque = iter([])
        return irrun.find_culprits(source, args, backend=lambda p, x: opaque, **{"progress": False, **options})

    return search
