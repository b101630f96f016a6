"""Runs HLO, mostly on the StableHLO kernels."""
