"""spaCy's training loop with our schedule, checkpoints, calibration and ranks."""
