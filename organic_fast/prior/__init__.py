"""The networks, their files, the source models and training."""
