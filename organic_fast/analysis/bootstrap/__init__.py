"""Errors from many draws: from the posterior, or of resampled data."""
