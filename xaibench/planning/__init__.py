"""From a spec to its photos, split and models, before any long work."""
