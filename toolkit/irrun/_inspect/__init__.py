"""Looking at tensors of any size and dtype: exact elements, statistics, and small pictures that keep the worst."""
