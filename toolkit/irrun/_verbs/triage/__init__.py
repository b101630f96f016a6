"""A whole suite against one backend, with its failures grouped."""
