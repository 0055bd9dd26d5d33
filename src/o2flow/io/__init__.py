"""What the file formats of all detectors share."""
