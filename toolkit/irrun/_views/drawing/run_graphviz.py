"""A script that lays out graphs with the Graphviz that pygraphviz bundles.

Each request is marshalled DOT, and each reply is Graphviz's JSON, marshalled too.
"""

import marshal
import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Interrupting a notebook's cell signals the kernel's children too.
    import pygraphviz

    while True:  # Until the parent's end of the pipe closes.
        graph = pygraphviz.AGraph(string=marshal.load(sys.stdin.buffer))
        marshal.dump(graph.draw(format="json0", prog="dot"), sys.stdout.buffer)
        sys.stdout.buffer.flush()
