"""Builds the ONNX graph from a checkpoint's configuration and weights."""
