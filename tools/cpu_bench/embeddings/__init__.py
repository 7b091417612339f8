"""Measures an embedding model in Quire, sentence-transformers and ONNX Runtime."""
