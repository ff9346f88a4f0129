"""The embeddings, which give the network branch its input vectors. `protocols.py` has their interface."""
