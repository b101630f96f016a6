"""What the searches for a bad pass share.

`live` tries a program on a compiler with other options, and `history` bisects the snapshots of a pipeline on the
engine. `declared` is the search for a compiler that declares its `Passes`, and `saved` that in dumps on the disk.
"""
