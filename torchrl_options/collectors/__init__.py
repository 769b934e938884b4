"""Collectors for the training loop and for evaluation."""
