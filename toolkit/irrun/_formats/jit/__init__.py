"""What the call of a JAX function consists of, beside its IR."""
