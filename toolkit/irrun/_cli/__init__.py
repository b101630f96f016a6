"""The command line. A verb is a module with `add_options(parser)` and `perform(options) -> Report`.

`main` lists the verbs and does all the printing. `sources` and `backends` have the options that verbs share. Every verb
is imported for `--help`, so none imports anything heavy at its top.
"""
