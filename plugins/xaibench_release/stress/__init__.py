"""The analysis `stress`: how far the conditions of a photo may drift before decisions change."""
