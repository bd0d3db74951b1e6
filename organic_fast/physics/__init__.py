"""Observations, the stars beside the image, and the likelihood in plain PyTorch."""
