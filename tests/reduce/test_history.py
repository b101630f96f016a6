"""A search's attempts and its best program, as plain values."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import irrun
from irrun._graph.roles import essential_ops

OPS = ["abs", "tanh", "sine", "negate", "cosine", "exponential", "floor", "ceil"]
LINES = [f"%{i + 1} = stablehlo.{op} %{i} : tensor<4xf32>" for i, op in enumerate(OPS)]
TEXT = "func.func @main(%0: tensor<4xf32>) -> tensor<4xf32> {\n" + "\n".join(LINES) + "\nreturn %8 : tensor<4xf32>\n}\n"


@pytest.mark.parametrize("workers", [1, 3])
def test_the_kept_attempts_shrink_to_the_culprit(invented, workers):
    seen = []

    def fails(program):
        ops = essential_ops(program)
        seen.append((len(ops), search.best and len(essential_ops(search.best))))
        return "planted" if {"stablehlo.negate", "stablehlo.cosine"} <= set(ops) else None

    search = invented(TEXT, None, fails, workers=workers)
    culprit = next(search)
    history = search.history
    assert len(history) == culprit.attempts and search.best is None
    assert sorted(each.ops for each in history) == sorted(size for size, _ in seen)
    kept = [each.ops for each in history if each.kept]
    assert kept[0] == len(OPS) and kept[-1] == 2 and kept == sorted(kept, reverse=True)
    bests = {best for _, best in seen}  # Spare workers have answers ready, so a best may last for no call.
    assert bests == {None, *kept} or (workers > 1 and {None, len(OPS), 2} <= bests < {None, *kept})
    assert {(each.stage, each.message) for each in history if each.kept} == {("compile", "planted")}
    assert any(each.stage == "ok" for each in history) and history[-1].kind == "repeat"


def test_the_run_of_the_reproducer_is_an_attempt():
    tool = irrun.backend("command", argv=["sh", "-c", 'if grep -q negate "$0"; then echo no; exit 1; fi', "{program}"])
    search = irrun.find_culprits(TEXT, backend=tool, progress=False)
    culprit = next(search)
    last = search.history[-1]
    assert culprit.confirmed and (last.kind, last.stage, last.ops, last.kept) == ("reproducer", "compile", 1, False)
    assert last.seconds > 0


def test_stopping_a_search_does_not_stop_a_question_from_another_thread(invented):
    places = []

    def ask_meanwhile(progress):
        if "Looking for other failures" in str(progress) and not places:
            search.stop()
            with ThreadPoolExecutor() as other:
                places.extend(other.submit(lambda: first.places).result())

    def fails(program):
        return "stablehlo.sine" in essential_ops(program) and "planted"

    search = invented(TEXT.replace("floor", "sine"), None, fails, progress=ask_meanwhile)
    first = next(search)
    assert not list(search) and [place.name for place in places] == ["%3", "%7"]
