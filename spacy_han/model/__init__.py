"""The classifier, its branches and embeddings, and its saved file."""
