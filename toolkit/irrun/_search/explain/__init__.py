"""What a failure depends on, and what its program was lowered to."""
