"""Runs a compiler's steps in worker processes, here or on an executor, and returns what came back, unjudged."""
