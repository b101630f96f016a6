"""How ATen nodes are evaluated: by our kernels, by decomposition, or by eager PyTorch."""
