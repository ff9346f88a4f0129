"""The parts that spaCy and thinc see: the model, its registered functions, and the Doc's extensions."""
