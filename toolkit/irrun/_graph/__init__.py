"""The graph that every format is read into. It knows no format, framework or compiler.

`model`, `types`, `constant`, `signature` and `program` are the records, and `format` is what a format must answer.
`storage` reads a tensor as memory, offset and strides.
`roles` and `analysis` answer questions about nodes. The edits each give a new program: `edit` cuts out a
part, `bodies` works across regions, `sizes` shrinks shapes, and `checks` turns a program's own tests into results.
"""
