"""Scoring many records with a trained model: in batches, in any number of processes, and against true labels."""
