"""Built-in TOML files (detectors, tracking modes, collision systems) and their loader."""
