"""Tests of the engine on a GPU, and the stand-in for one. A package, so that `benchmarks/gpu.py` does not shadow it."""
