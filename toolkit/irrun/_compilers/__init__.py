"""The compilers, and their use as backends.

`compiler` is the record that describes one, and each built-in one has a module with all that is known of it.
`registry` finds a `backend` by name; a `session` runs its steps and judges the results. `passes` has what the
compilers' searches for a bad pass share.
"""
