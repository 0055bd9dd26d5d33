"""The tables of AO2D.root."""
