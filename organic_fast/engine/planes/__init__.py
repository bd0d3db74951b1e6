"""Images that change with wavelength and time."""
