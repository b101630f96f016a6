"""The graph that every format is read into. It knows no format or compiler.

`model`, `types`, `constant`, `signature` and `program` are the records, `format` is what a format must answer, and
`ops` what a dialect must. `storage` reads a tensor as memory, offset and strides. `roles`, `analysis` and `dataflow`
answer questions about nodes. The edits each give a new program: `cutting` cuts out a part, `bodies` works across
regions, `sizes` shrinks shapes, and `checks` turns a program's own tests into results.
"""
