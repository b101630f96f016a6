"""The reader of pass dumps: MLIR's logs (`mlir`) and XLA's folders (`xla`).

Each gives its pipeline in two ways, and parses no IR until it is asked for. `Dump`s are what the compiler printed, one
by one. `Snapshot`s are the whole program each time that it changed, for a search to run.
"""
