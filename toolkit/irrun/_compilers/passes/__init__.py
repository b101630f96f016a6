"""What the searches for a bad pass share.

`live` tries a program on a compiler with other options, and searches one that declares its `Passes`. `history` bisects
the snapshots of a pipeline on the engine, and `saved` searches dumps on the disk.
"""
