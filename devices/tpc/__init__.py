"""The devices of the TPC."""
