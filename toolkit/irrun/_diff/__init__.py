"""Two programs, aligned: what changed, and the first value that differs."""
