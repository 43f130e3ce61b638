"""Config and suite files: what they may hold, and how they are read."""
