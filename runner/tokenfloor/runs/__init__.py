"""A run's life: submit, advance, summarise, archive."""
