"""Finds the code that a device's spec names."""

import gc
import importlib.machinery
import importlib.util
import sys
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from o2flow.errors import UserError

SCRIPT_MODULE = "__device__"  # not __main__, so that the script does not start a workflow of its own


def load_implementation(name: str) -> Any:
    if name.startswith("o2flow."):
        resolve_name(name)
    # Collecting the libraries' objects would be a fifth of a short run. Users' objects must be collected at exit.
    gc.freeze()
    location, _, attribute = name.rpartition(":")
    if not location.startswith("/"):
        return resolve_name(name)
    if not Path(location).is_file():
        raise UserError(f"{location}, which has the code of this device, does not exist")
    loader = importlib.machinery.SourceFileLoader(SCRIPT_MODULE, location)
    spec = importlib.util.spec_from_loader(SCRIPT_MODULE, loader)
    assert spec
    module = sys.modules[SCRIPT_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(Path(location).parent))  # as when the script runs
    exec(compile(loader.get_data(location), location, "exec"), vars(module))  # leaves no __pycache__ beside it
    if not hasattr(module, top_name := attribute.partition(".")[0]):
        raise UserError(f"{location} must define {top_name} at its top level, outside of `if __name__ == …`")
    return attrgetter(attribute)(module)
