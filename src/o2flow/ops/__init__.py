"""Running o2flow at scale, and checking that it works and how fast."""
