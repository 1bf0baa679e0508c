"""Taking confirmed shortcuts out of a model, and proving it."""
