"""The driver: starts the devices, watches them, and says how the run has ended."""
