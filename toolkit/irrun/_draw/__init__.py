"""Draw a program with Graphviz."""
