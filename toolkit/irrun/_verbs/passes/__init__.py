"""Which pass, and which release.

`passes` is `find_pass`. It hands a `live` session to the module named after the backend, or saved dumps (`mlir_log`,
`xla_dump`) to `saved`. Most of those turn the pipeline into snapshots, which `history` bisects and `verdicts` judges on
the engine. `releases` is `find_release`: `gallop` picks the next release, and `versions` says how to install it.
"""
