"""What the commands and the Python API do: find Redis, start workers, and run, submit or look up runs."""
