"""From compact clusters to space points."""
