"""Decays into two charged tracks: K0S, Λ and converted photons."""
