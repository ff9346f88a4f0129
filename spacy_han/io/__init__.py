"""Readers that turn files and DataFrames into records by a `Schema`, and writers of the results."""
