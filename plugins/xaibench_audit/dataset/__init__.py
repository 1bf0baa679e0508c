"""The dataset audit: what is wrong with the photos, whatever the model."""
