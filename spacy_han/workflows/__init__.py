"""The public functions that train, from data to a pipeline."""
