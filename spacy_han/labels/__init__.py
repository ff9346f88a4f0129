"""A model's labels, and how they are read from the cells of a table."""
