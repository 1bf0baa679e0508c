"""Everything behind `case.model`: reading logits, batching, devices and the tuned path."""
