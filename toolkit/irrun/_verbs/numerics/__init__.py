"""Where a NaN or an overflow starts, and which ops cannot stand a narrow float.

Both verbs wrap the engine in a `nesting.Watcher`, which sees every op. In `nans` (`find_nan`) that is the `tracker`: it
`labels` each bad element with the `events` that it comes from, by running the op again on harmless operands (`probes`).
In `ranking` (`rank_precision`) it measures each op against a run at low precision (`lowering`).
"""
