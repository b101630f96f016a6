"""The parts of `benchmarks/verbs.py`: `rows` is the list, `inputs` makes its files, and `measure` times a row."""
