"""The engine on a GPU. `Array` gives a CuPy array NumPy's behaviour, so that one set of kernels serves both.

The rest of irrun needs only `placement`, which imports the other modules when a GPU is asked for.
"""
