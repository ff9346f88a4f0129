"""What the labels are, and which of them a cell names."""
