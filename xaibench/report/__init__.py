"""The one report writer. It only renders stored results."""
