"""The run folder, and results by key."""
