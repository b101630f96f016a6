"""PyTorch programs, kept as `torch.export` gives them: neither decomposed nor functionalized."""
