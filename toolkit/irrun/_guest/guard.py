"""`python guard.py FD COMMAND...` becomes COMMAND, and kills its process group once the pipe FD closes.

The watcher is a process, since a thread could not run while a hung compiler holds the interpreter's lock.
"""

import os
import resource
import signal
import sys

if __name__ == "__main__":
    lifeline = int(sys.argv[1])
    if os.fork() == 0:
        os.closerange(0, lifeline)
        os.closerange(lifeline + 1, max(map(int, os.listdir("/dev/fd"))) + 1)
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.execv(sys.argv[2], sys.argv[2:])
