"""Seeded sets of simulated observations with known truths. No prior may be trained on them."""
