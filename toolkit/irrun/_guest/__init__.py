"""Code that also runs in a compiler's environment, where irrun is not installed.

It imports nothing else from irrun, needs only the standard library and the compiler, and keeps to Python 3.9.
"""
