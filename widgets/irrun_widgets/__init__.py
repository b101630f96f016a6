"""The notebook views of irrun, and the `%irrun` magic."""
