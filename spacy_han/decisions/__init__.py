"""From held-out logits to a `Calibration`, and from there to a decision."""
