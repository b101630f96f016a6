"""A script that lays out graphs with the Graphviz that pygraphviz bundles.

Each line on stdin is DOT as a JSON string, and is answered by a line of Graphviz's JSON.
"""

import json
import signal
import sys

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Interrupting a notebook's cell signals the kernel's children too.
    import pygraphviz

    for line in sys.stdin:
        layout = pygraphviz.AGraph(string=json.loads(line)).draw(format="json0", prog="dot")
        sys.stdout.buffer.write(b" ".join(layout.splitlines()) + b"\n")
        sys.stdout.buffer.flush()
