"""XLA's HLO, as text."""
