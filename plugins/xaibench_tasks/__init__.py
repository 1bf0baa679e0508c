"""Multi-label, regression, anomaly, segmentation and detection models."""
