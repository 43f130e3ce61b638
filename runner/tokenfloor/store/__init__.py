"""What is kept: a run's state in Redis, and the format versions of that and of files."""
