"""Options and checks that the devices of several subjects share."""
