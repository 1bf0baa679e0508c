"""A run's tables as files, and printing to the terminal. Both only show stored results."""
