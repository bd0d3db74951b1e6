"""OIFITS and image files, saved results and plots."""
