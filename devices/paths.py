"""O2's way to name a file by two options."""

from pathlib import Path


def in_directory(directory: str, name: str) -> Path:
    return Path(name) if directory == "none" else Path(directory, name)
