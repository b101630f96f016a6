"""`diff`: two programs, aligned by structure and run on the same inputs."""
