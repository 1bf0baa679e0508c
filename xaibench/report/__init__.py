"""A run's tables as files, and its summary in the terminal. Both only show stored results."""
