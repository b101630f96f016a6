"""`find_pass`: the `verb` hands a program to its compiler's own search, and dumps that exist already to `saved`."""
