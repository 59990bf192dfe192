"""Fitting a model's answers to labels, and certifying them."""
