"""The selected op's part in a ranking by precision, and the ops to keep wide for a target."""

from __future__ import annotations

from typing import Any

from irrun._frontend import checkpoint, count, escape, one_line

from .._pane import Pane, call
from .._static import image
from .._workspace import Workspace


class PrecisionPane(Pane):
    """The state's `kept` is the answer for the latest target, and has no `names` while it is being worked out."""

    kind, title, shows = "precision", "Precision", ("PrecisionRanking", "QuantizationRanking")

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.push(kept=None)
        self.follow("selected", self._show_layer)

    @call()
    def keep(self, snr: float) -> None:
        self.stop()
        self.push(kept={"snr": snr, "text": "Trying choices…"}, busy=True)
        self.workspace.submit("keep", lambda: self._keep(snr))

    @call()
    def stop(self) -> None:
        with self.workspace.lock:
            self.workspace.cancel("keep")
            self.push(kept=None, busy=False)

    def static_html(self, *, whole: bool = False) -> str:
        parts = []
        if layer := self.state["layer"]:
            facts = "".join(f" {fact['label']}: {fact['text']}." for fact in layer["facts"])
            parts.append(f"<p><b>{escape(layer['name'])}</b> ({escape(layer['op'])}).{escape(facts)}</p>")
            if shown := layer["range"]:
                parts.append(f"<p>{escape(shown['caption'])}</p>{image(shown['svg'], 'The quantized range')}")
        if (kept := self.state["kept"]) and "names" in kept:
            parts.append(f"<p>{escape(kept['text'])} <code>{escape(', '.join(kept['names']))}</code></p>")
        return "".join(parts)

    def _show_layer(self) -> None:
        ranking = self.workspace.subject.ranking
        self.push(layer=ranking and ranking.layer(self.workspace.selected))

    def _keep(self, snr: float) -> None:
        workspace = self.workspace
        kept: dict[str, Any]
        try:
            names = workspace.subject.result.keep(snr=snr)
        except Exception as error:
            kept = {"text": one_line(error), "names": [], "failed": True}
        else:
            text = (
                f"For {snr:g} dB, leave {count(len(names), 'op')} in float:"
                if names
                else f"It has {snr:g} dB as it is."
            )
            kept = {
                "text": text,
                "names": names,
                "code": repr(names),
                "places": list(map(workspace.positions.get, names)),
            }
        with workspace.lock:
            checkpoint()  # A later target has taken its place.
            self.push(kept={"snr": snr, **kept}, busy=False)
