"""The devices of the quality control."""
