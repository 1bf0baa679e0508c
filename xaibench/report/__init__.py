"""The one report writer, and the terminal's summaries. They only render stored results."""
