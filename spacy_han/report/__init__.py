"""Metrics, and their display in a terminal or a page."""
