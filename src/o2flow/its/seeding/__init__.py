"""What comes before tracking: the live parts, the beam, and the seeding vertices."""
