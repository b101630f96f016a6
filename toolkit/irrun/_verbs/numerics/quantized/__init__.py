"""`rank_precision(..., quantized=)`: which layers of a float program lose its accuracy in a quantized form of it.

A `side` is either program as dataflow. `matching` finds the values that both compute, `layers` cuts both at those,
and `measuring` runs them in step, layer by layer. `effects` shares the error at the outputs among the layers, `mixed`
simulates leaving some in float, and `ranking` is the result.
"""
