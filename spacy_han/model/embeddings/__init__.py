"""The input vectors of the network branch. `protocols.py` has their interface."""
