"""Inference engines: llama.cpp compiled for the target, its CUDA backend, and vLLM."""
