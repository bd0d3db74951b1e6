"""Error maps from reconstructions of resampled data."""
