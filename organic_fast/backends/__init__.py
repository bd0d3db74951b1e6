"""Three implementations of one interface (`interface.py`) that advance a batch of runs."""
