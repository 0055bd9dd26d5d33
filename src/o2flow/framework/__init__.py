"""Specs, topology, driver, device loop, transport, logging and conditions. Knows no detector."""
