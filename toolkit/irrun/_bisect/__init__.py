"""Which pass, and which release."""
