"""Recipes, the restart loop and results."""
