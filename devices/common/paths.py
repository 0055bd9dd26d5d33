"""O2's way to name a file by two options."""

from pathlib import Path

from o2flow.framework.declaring.specs import OptionSpec

INPUT_DIR, OUTPUT_DIR = (
    OptionSpec(name, "text", "The file's directory; none is the working one.", "none")
    for name in ("input-dir", "output-dir")
)


def in_directory(directory: str, name: str) -> Path:
    return Path(name) if directory == "none" else Path(directory, name)
