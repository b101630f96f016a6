"""The order in which releases are tried. A history has a letter a release: `.` passes, `x` is unusable, others fail."""

import math
import random
import sys

import pytest

import irrun
from irrun._judge.failure import Failure
from irrun._verbs.releases import versions
from irrun._verbs.releases.verb import NOT_RUN, Gallop


def searched(history, start=None, **options):
    search = Gallop(len(history), len(history) - 1 if start is None else start, **options)
    for position in search:
        assert position not in search.seen
        search.seen[position] = {".": "ok", "x": None}.get(history[position], Failure("run", history[position]))
    return search


@pytest.mark.parametrize("ends_first", [False, True])
@pytest.mark.parametrize(
    ("history", "change"),
    [
        ("AAAA..", (3, 4)),
        ("..AAAA", (1, 2)),
        ("AAxx..", (1, 4)),
        ("AAB.", (1, 3)),
        ("BAAA..", (3, 4)),
        (".BBA", (0, 3)),
        ("xxxxxA.xx", (5, 6)),
        ("xx.AAAAAAAAAAAAA", (2, 3)),
        ("....", None),
        ("AAAA", None),
        ("xxx", None),
    ],
)
def test_the_change_is_found_past_what_is_skipped(history, change, ends_first):
    assert searched(history, ends_first=ends_first).change == change


@pytest.mark.parametrize(("stage", "change"), [("run", None), ("compile", (0, 1))])
def test_a_release_that_did_not_run_the_program_shows_only_a_failure_to_compile_to_be_gone(stage, change):
    assert Gallop(2, 0, seen={0: Failure(stage, "A"), 1: NOT_RUN}).change == change


def test_a_change_next_to_the_start_takes_few_installs():
    assert list(searched("." * 50 + "A").seen) == [50, 49]
    assert list(searched("A" * 50 + ".").seen) == [50, 49, 48]
    assert list(searched("A" * 20 + "." * 20, start=19).seen) == [19, 20]


def test_the_failure_to_follow_can_be_named():
    assert searched("AA..BB").change == (3, 4)
    assert searched("AA..BB", wanted=Failure("run", "A")).change == (1, 2)


def test_a_long_run_of_unusable_releases_is_not_walked():
    assert len(searched("x" * 200).seen) < 20
    search = searched("AA" + "x" * 200 + "..")
    assert search.change == (1, 202) and len(search.seen) < 35


@pytest.mark.parametrize("seed", range(5))
def test_random_histories_give_the_tightest_change_in_logarithmic_tries(seed):
    generator = random.Random(seed)
    for _ in range(40):
        count = generator.randint(2, 100)
        cut, (before, after) = generator.randrange(1, count), generator.sample("A.", 2)
        history = [before] * cut + [after] * (count - cut)
        holes = generator.sample(range(count), generator.randint(0, min(3, count)))
        history = ["x" if position in holes else each for position, each in enumerate(history)]
        search = searched(history, generator.randrange(count), ends_first=generator.random() < 0.5)
        text = "".join(history)
        assert search.change == ((text.rindex(before), text.index(after)) if {before, after} <= set(text) else None)
        assert len(search.seen) <= (3 + len(holes)) * math.log2(count) + 3


def test_partners_go_together_and_other_requirements_stay():
    def pins(package, version, *requires):
        return versions.requirements(package, versions.parsed(version), requires)

    old = ("iree-compiler==20240828.999", "numpy<2")
    assert pins("iree-base-runtime", "3.1.0", *old) == (
        "iree-base-runtime==3.1.0",
        "iree-base-compiler==3.1.0",
        "numpy<2",
    )
    assert pins("jax", "0.4.37", "jaxlib==0.10.2") == ("jax==0.4.37", "jaxlib<=0.4.37")
    assert pins("iree-base-compiler", "20240828.999", "iree-base-runtime") == (
        "iree-compiler==20240828.999",
        "iree-runtime==20240828.999",
    )


@pytest.mark.parametrize(
    ("package", "releases"),
    [
        ("jax", ["1.9", "1.10.0rc1", "1.10", "20240828"]),
        ("iree-base-compiler", ["20240828.999", "20241104.1068", "2.9.0", "3.13.0"]),
        ("iree-runtime", ["20240828.999", "3.13.0"]),
    ],
)
def test_releases_are_in_order_across_a_change_of_name(package, releases):
    assert list(map(str, versions.in_order(package, versions.checked(releases[::-1] + releases)))) == releases


def test_releases_are_listed_under_both_names_and_the_other_may_have_none(monkeypatch):
    offered = {"iree-compiler": "20241104.1068", "iree-base-compiler": "3.0.0, 2.9.0", "iree-base-runtime": "2.9.0"}

    def pip(argv, *_):
        return (0, f"Available versions: {offered[argv[-1]]}") if argv[-1] in offered else (1, "ERROR")

    def published(package):
        return set(map(str, versions.published(package, sys.executable)))

    monkeypatch.setattr(versions.process, "run", pip)
    monkeypatch.setattr(versions.environments, "has_modern_pip", lambda: True)
    assert published("iree-base-compiler") == {"20241104.1068", "2.9.0", "3.0.0"}
    assert published("iree-base-runtime") == {"2.9.0"}
    with pytest.raises(irrun.IrrunError, match="no release of iree-runtime"):
        published("iree-runtime")
