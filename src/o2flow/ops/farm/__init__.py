"""One workflow over many files, as tasks of Dask distributed. docs/how-to/farm.md is the guide."""
