"""One workflow over many files, as tasks of Dask distributed. docs/farm.md is the guide."""
