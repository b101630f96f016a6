"""Two programs, aligned: what changed, and the first value that differs.

`study` is the verb, and goes through the modules in this order. `graph` flattens each program to dataflow, `meaning`
takes the format's spelling off its ops, `ports` pairs inputs and results, and `numbering` finds equal computations.
`runs` gives the values, `align` pairs the ops, `changes` puts that in sentences, and `blame` finds where values part.
"""
