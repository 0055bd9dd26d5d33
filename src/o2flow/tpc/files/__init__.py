"""The TPC's files."""
