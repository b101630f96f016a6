"""Drawings of graphs, heatmaps of tensors, and listings of source."""
