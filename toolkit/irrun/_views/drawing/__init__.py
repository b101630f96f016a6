"""Draw a program: fold it, choose its boxes and edges, have Graphviz place them, and write the SVG.

`index` sorts the ops into `groups`, and `folding` says which are open. `scene` makes boxes of those, which `shapes`
joins; `layout` places them, and `svg` writes them. `draw` does all that once, and `explorer` for a live view.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing

from ..._graph.program import Program
from .folding import Folding
from .index import index_of
from .layout import Graphviz, lay_out
from .marks import Heat, HeatKind, Marks
from .scene import SceneBuilder
from .svg import render


def draw(
    program: Program,
    *,
    focus: Sequence[str] = (),
    verdicts: Mapping[str, str] | None = None,
    culprit: Collection[str] = (),
    numbers: tuple[HeatKind, Mapping[str, float]] | None = None,
    limit: int = 40,
    seconds: float = 5.0,
) -> str:
    """The program as an SVG of about `limit` ops and folded groups. Nodes are given by name.

    The nodes in `focus` and `culprit` stay unfolded; without any, the first that fails verification does. After
    `seconds`, Graphviz gives way to a plain column. `numbers` colour the ops, in place of their verdicts.

    An op's box has `data-op`, its position in `entry.walk()`; a folded group has `data-opens`, the op to see in it.
    """
    wanted = [*focus, *culprit] or [node.name for node in program.entry.walk() if node.problems][:1]
    index = index_of(program, boxed=set(wanted), whole=limit * 3 // 2)
    folding = Folding(index, Marks(verdicts or {}, frozenset(culprit)))
    folding.begin([index.positions[name] for name in wanted if name in index.positions], limit)
    scene = SceneBuilder(folding, numbers and Heat(numbers[0], index, numbers[1])).whole()
    with closing(Graphviz(seconds)) as graphviz:
        return render(scene, lay_out(scene, graphviz))
