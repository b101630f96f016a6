"""Rewrites of HLO's ops. They are StableHLO's equivalences, written in HLO."""

from ...stablehlo.rewrites.equivalence import declare_all
from .language import HLO

declare_all(HLO)
