"""A container's limits, as each version of Linux's control groups writes them, on a large host."""

import os

import pytest

from irrun._support import quota as _quota

GIB = 1 << 30


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 256 * GIB // 4096}.get)
    monkeypatch.setattr(_quota, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_quota, "_GROUPS", tmp_path)
    return tmp_path


V1 = "5:memory:/pods/a\n3:cpu,cpuacct:/pods/a\n1:name=systemd:/\n"
LAYOUTS = {
    "no control groups": ({}, (64, 256, 64)),
    "v2 in its own namespace": ({"membership": "0::/", "cpu.max": "100000 100000", "memory.max": 2 * GIB}, (1, 2, 1)),
    "v2 without limits": ({"membership": "0::/a", "a/cpu.max": "max 100000", "a/memory.max": "max"}, (64, 256, 64)),
    "v2 with only memory limited": ({"membership": "0::/", "memory.max": 4 * GIB}, (64, 4, 3)),
    "v2 with a tighter parent": (
        {"membership": "0::/a/b", "a/b/cpu.max": "800000 100000", "a/cpu.max": "250000 100000"},
        (3, 256, 3),
    ),
    "v1 with only its own group mounted": (
        {
            "membership": V1,
            "cpu,cpuacct/cpu.cfs_quota_us": 50000,
            "cpu,cpuacct/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": GIB,
        },
        (1, 1, 1),
    ),
    "v1 without limits": (
        {
            "membership": V1,
            "cpu,cpuacct/pods/a/cpu.cfs_quota_us": -1,
            "cpu,cpuacct/pods/a/cpu.cfs_period_us": 100000,
            "memory/pods/a/memory.limit_in_bytes": 9223372036854771712,
        },
        (64, 256, 64),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_holds(host, layout):
    files, expected = LAYOUTS[layout]
    for name, content in files.items():
        (host / name).parent.mkdir(parents=True, exist_ok=True)
        (host / name).write_text(f"{content}\n")
    assert (_quota.cores(), _quota.memory() / GIB, _quota.workers()) == expected
