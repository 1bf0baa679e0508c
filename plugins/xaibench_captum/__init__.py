"""Explainers from Captum."""
