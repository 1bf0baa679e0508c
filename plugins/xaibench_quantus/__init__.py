"""Metrics from Quantus."""
