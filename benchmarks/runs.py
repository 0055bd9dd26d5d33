"""Runs programs."""

import json
import subprocess
from typing import Any


def output_of(*command: object) -> Any:
    """Of a program that prints JSON."""
    return json.loads(subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout)
