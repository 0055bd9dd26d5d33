"""The full system test: its settings, stages and checks."""
