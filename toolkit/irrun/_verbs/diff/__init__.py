"""`diff`: two programs, aligned by structure and run on the same inputs.

`runs` gives their values, `values` judges those of one by those of the other, and `blame` finds where they part.
"""
