"""Runs StableHLO, and the dialects that come with it."""
