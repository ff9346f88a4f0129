"""General helpers: safe writing, compiled loops, hash tables, ragged arrays and progress bars."""
