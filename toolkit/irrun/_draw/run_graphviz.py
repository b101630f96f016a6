"""A script: DOT on stdin, its layout as JSON on stdout, by the Graphviz that pygraphviz bundles."""

import sys

if __name__ == "__main__":
    import pygraphviz

    sys.stdout.buffer.write(pygraphviz.AGraph(string=sys.stdin.read()).draw(format="json0", prog="dot"))
