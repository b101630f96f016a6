"""A user's model as Python source that makes it again: `definitions` writes its code, and `objects` its data."""
