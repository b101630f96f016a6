"""Errors, files, limits and plug-ins. Nothing here knows of graphs."""
