"""Teachers, which label texts for `distill` and `label`, and the store of their answers."""
