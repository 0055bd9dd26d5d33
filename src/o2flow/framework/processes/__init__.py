"""What the driver and the devices' processes share."""
