"""The optional parts of an installation."""

from importlib.util import find_spec

EXTRAS = {
    "farm": ("distributed", "dask_jobqueue", "cryptography"),
    "parquet": ("pyarrow",),
    "remote": ("aiohttp", "fsspec_xrootd"),
}


def has_extra(name: str) -> bool:
    return all(map(find_spec, EXTRAS[name]))
