"""Which values of two programs correspond.

`graph` is the one view of a program, and `matching` the one procedure, with `Alignment` as its result. The evidence is
in `ports` (inputs and results), `structure` (what ops do and read), `origins` (what an exporter made an op for) and
`contents` (equal values).
"""
