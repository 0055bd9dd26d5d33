"""The devices that carry any data."""
