"""Looking at tensors of any size and dtype: exact elements, statistics, and small pictures that keep the worst.

An `Inspection` has a `Field` for a tensor, its reference and their difference. A `View` picks the part on show, and a
`Scale` its colours.
"""
