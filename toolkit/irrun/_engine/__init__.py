"""Loading a program, and running it.

`evaluator` walks a program and hands each node to an executor, which `executors` picks from the dialects. Other
executors wrap those: `witness` for float64 or to go on past a failure, `devices` for a GPU. `trace` is `irrun.run`,
with its values in a `store`.
"""
