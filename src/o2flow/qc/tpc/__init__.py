"""The TPC's part of the quality control."""
