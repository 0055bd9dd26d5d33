"""The devices of the ITS."""
