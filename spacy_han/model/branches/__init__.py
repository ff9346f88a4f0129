"""The parts of a classifier that each give logits. `protocols.py` has their interface."""
