"""A program as lines of text, and the lines of Python behind it, with the ops of each line."""
