"""Running a saved pipeline over users' files: to predict, and to evaluate."""
