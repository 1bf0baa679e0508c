"""The coating-failure study."""
