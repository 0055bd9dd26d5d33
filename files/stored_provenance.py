"""Finds the record of what has made a file."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.errors import FormatError
from o2flow.files.access import open_regular_file, reading
from o2flow.files.formats import PROVENANCE_KEY
from o2flow.files.provenance import sidecar
from o2flow.files.root_file import is_root_file, open_root


def read_provenance(path: Path) -> Any:
    with reading(path), open_regular_file(path) as stream:
        if is_root_file(path):
            with open_root(stream) as directory:
                text = directory.get(PROVENANCE_KEY)
        elif sidecar(path).exists():
            text = sidecar(path).read_text(encoding="utf-8")
        elif zipfile.is_zipfile(stream):
            stream.seek(0)
            with np.load(stream) as archive:
                text = archive.get(PROVENANCE_KEY)
        else:
            raise FormatError(f"it is no ROOT file and no .npz, and there is no {sidecar(path).name} beside it")
        if text is None:
            raise FormatError("it does not say what has made it: that was another program, or o2flow 0.1")
        return json.loads(str(text))
