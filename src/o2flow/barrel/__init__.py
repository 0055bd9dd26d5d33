"""From tracks to physics: primary vertices, V0s and the tables of AO2D."""
