"""The photovoltaic study."""
