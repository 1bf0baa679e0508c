"""The dataset audit and the shortcut audit."""
