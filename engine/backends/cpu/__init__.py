"""Our own decoder loop for Llama-shaped models on a CPU, compiled for the machine and the model at hand."""
