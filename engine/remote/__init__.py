"""Runs jobs on another server: llama.cpp, vLLM or SGLang. It needs only token ids in and log-probabilities out."""
