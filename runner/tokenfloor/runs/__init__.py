"""A run's life: start, schedule, stop, summarise, and grade again."""
