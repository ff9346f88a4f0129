"""All that spaCy and thinc see."""
