"""The user's own run: their module or function through their calls, on a compiler and against real eager calls."""
