"""Exports a classifier as one ONNX graph, from bytes to decisions. Only these modules need the `onnx` extra."""
