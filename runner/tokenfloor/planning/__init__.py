"""Says what a run will cost and take, before anything is spent. Nothing here calls a model."""
