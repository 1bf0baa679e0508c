"""Reading, resizing and drawing images."""
