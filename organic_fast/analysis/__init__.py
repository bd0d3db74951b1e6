"""Simulation, image metrics, and what is built from many runs."""
