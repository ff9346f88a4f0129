"""The steps from held-out logits to a `Calibration`, and from there to a decision."""
