"""Whether a quantized program differs from its float original by more than the steps of its own grids."""
