"""Real compilers, run in worker processes: one small file for each, and the machinery around them."""
