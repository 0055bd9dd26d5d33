"""What commands and devices declare, and how it passes along a shell pipe."""
