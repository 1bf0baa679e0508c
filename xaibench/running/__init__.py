"""The run loop and its steps."""
