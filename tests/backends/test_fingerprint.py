import pytest

from irrun._backends.fingerprint import headline, mask, of_crash

SAME = [
    ("Node number 7 (STABLEHLO_SCATTER) failed", "Node number 112 (STABLEHLO_SCATTER) failed"),
    ("Erf(13) node with name 'n0'", "Erf(13) node with name 'node_erf_3'"),
    ("cannot lower add_12 with input 'linear_3'", "cannot lower add with input 'x'"),
    ("shape [2, 3] is not (4,)", "shape [1, 8, 8, 3] is not (1, 2)"),
    ("bad tensor<2x3xf32> at /tmp/a1/b.py:12", "bad tensor<?x8x9xf32> at /var/tmp/c/d.py:7"),
    ("object at 0x7f31aa, error 1.5e-3", "object at 0x55d0, error 20"),
    ("unsupported: aten.erf.default, aten.erf.default", "unsupported: aten.erf.default"),
    ("While executing %add_1 on p_0_weight", "While executing %mul on p_head_bias"),
]
DIFFERENT = [
    ("no kernel for Erf", "no kernel for Cos"),
    ("no kernel for float16", "no kernel for float64"),
    ("cannot lower conv2d", "cannot lower conv3d"),
    ("cannot lower log10", "cannot lower log2"),
    ("bad tensor<2x3xf32>", "bad tensor<2x3xi32>"),
    ("Node number 7 (STABLEHLO_SCATTER) failed", "Node number 7 (GATHER_ND) failed"),
    ("Failed:\n  no kernel", "Failed:\n  out of registers"),
]


@pytest.mark.parametrize(("one", "other"), SAME)
def test_the_same_bug_in_another_program_reads_the_same(one, other):
    assert mask(headline(one)) == mask(headline(other))


@pytest.mark.parametrize(("one", "other"), DIFFERENT)
def test_another_bug_reads_differently(one, other):
    assert mask(headline(one)) != mask(headline(other))


def test_a_quoted_graph_is_no_part_of_the_failure():
    assert headline("no kernel\n\nWhile executing %a = f(%b)\nerror: in the dump") == "no kernel"


def test_crashes_differ_by_their_failed_check_or_else_their_top_frame():
    def trace(function):
        frame = f'  File "/a/b.py", line 3 in {function}'
        return f"Fatal Python error: Aborted\n\nCurrent thread 0x1 (most recent call first):\n{frame}\n"

    logs = [trace("compile"), trace("invoke"), "Check failed: a == 1\n" + trace("compile"), "Check failed: b\n"]
    assert len({of_crash("SIGABRT", "run", log) for log in logs}) == 4
    assert of_crash("SIGABRT", "run", logs[2]) == of_crash("SIGABRT", "run", "noise\nCheck failed: a == 25\n")
