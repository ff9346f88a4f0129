"""Signed attribution, and measures of its faithfulness."""
