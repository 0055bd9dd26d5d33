"""The compression of TPC clusters. Its track model must match O2's bits, and so stays apart from `track`."""
