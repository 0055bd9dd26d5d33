"""Conditions, from a directory or a CCDB server to the devices that need them."""
