"""Measures Quire's speed and accuracy on the CPU, beside llama.cpp's. See docs/benchmarks.md."""
