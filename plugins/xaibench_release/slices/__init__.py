"""The analysis `slices`: where a model is weak, and which columns go with the label."""
