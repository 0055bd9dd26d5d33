"""The devices that work on several detectors."""
