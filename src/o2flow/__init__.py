"""ALICE O2-style workflows, with ITS and TPC tracking on the GPU. docs/how-to/python.md is the guide.

The public interface is the commands, their files, the names in `__all__`, and the modules `dpl` and `tracking`.
Every other module is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from o2flow.version import __version__ as __version__

if TYPE_CHECKING:
    from o2flow.api.public import *  # noqa: F403
    from o2flow.api.public import __all__ as __all__
else:
    # On first use: every process of a workflow imports this module, and most have no use for numpy or uproot.
    def __getattr__(name: str) -> object:
        if name in ("dpl", "tracking"):
            return _import_module(f"o2flow.{name}")
        if name == "__all__" or (not name.startswith("_") and name in __getattr__("__all__")):
            return getattr(_import_module("o2flow.api.public"), name)
        raise AttributeError(f"module 'o2flow' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "dpl", "tracking", "__version__"]
