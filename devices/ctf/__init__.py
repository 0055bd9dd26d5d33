"""The devices that read and decode CTF files."""
