"""`compare`: the engine or a backend against a reference, op by op."""
