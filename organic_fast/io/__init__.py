"""OIFITS and image files, saved results, and the OImaging protocol."""
