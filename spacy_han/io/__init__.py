"""Files and frames to records, by a `Schema`, and back."""
