"""A folder for each dialect: what its ops are, their kernels, and how a node reaches its kernel."""
