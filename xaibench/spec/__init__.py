"""From a YAML file, with presets, sweeps and overrides, to validated components."""
