"""`o2flow reco`: what it finds out by itself, and how it shows a run."""
