"""A dataset's photos and masks as they are read, and their split."""
