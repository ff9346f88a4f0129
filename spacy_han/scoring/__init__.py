"""A trained pipeline over many records: scores in batches, in any number of processes, and against true labels."""
