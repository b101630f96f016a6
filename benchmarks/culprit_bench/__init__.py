"""The parts of `culprits.py`. They also run in the peers' environments, so each imports only what its job needs."""
