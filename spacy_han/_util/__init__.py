"""What any program needs: safe writing, compiled loops, hash tables, ragged arrays."""
