"""Numbers from an image, each found in the same way on every draw so that a bootstrap gives it an error."""
