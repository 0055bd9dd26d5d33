"""The files of primary and secondary vertices."""
