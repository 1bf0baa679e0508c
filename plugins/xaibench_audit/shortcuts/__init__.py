"""The shortcut audit. `patterns`, `looks` and `regions` propose cues, and `trial` tests them."""
