"""Which values of two programs correspond.

`matching` is the one procedure, with `Alignment` as its result. The evidence is in `structure` (what ops do and read,
by their `numbering`), `origins` (what an exporter made an op for) and `contents` (equal values).
"""
