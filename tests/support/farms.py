"""Dask's workers for a farm, and what it has written."""

import json

import dask
from distributed import LocalCluster

dask.config.set({"distributed.diagnostics.nvml": False})  # Tests invent GPUs, which a real driver would deny.


def cluster(**options):
    """By default one worker in this process, which is quicker to start."""
    places = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(**{"n_workers": 1, "processes": False, "memory_limit": 0} | places | options)


def manifest_of(folder):
    return json.loads((folder / "farm/manifest.json").read_text())
