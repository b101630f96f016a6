"""IR text as people have it: from bytes or a paste to the clean sections that the readers take."""
