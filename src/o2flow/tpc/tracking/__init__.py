"""From the TPC's clusters to its tracks."""
