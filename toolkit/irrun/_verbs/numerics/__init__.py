"""Where a NaN or an overflow starts, and which ops cannot stand a narrow float.

Both verbs wrap the engine in a `watcher.Watcher`, which sees every op. In `nan` (`find_nan`) that is the `tracker`: it
`labels` each bad element with the `events` that it comes from, by running the op again on harmless operands. In
`precision` (`rank_precision`) it is the `meter`, which measures each op against a run at low precision (`lowering`).
`quantized` measures a model against a quantized form of it instead, and `keeping` chooses what to leave in float.
"""
