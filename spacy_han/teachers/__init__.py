"""Whatever labels texts for a student, and its kept answers."""
