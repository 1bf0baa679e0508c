"""A network as a plain, batched function."""
