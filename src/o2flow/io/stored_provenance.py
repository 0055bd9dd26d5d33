"""Finds the record of what has made a file."""

import html
import json
import zipfile
from pathlib import Path
from typing import Any

from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.formats import CUT_KEY, PROVENANCE_KEY
from o2flow.io.kinds import QC_PAGE, is_own_file
from o2flow.io.npz_file import open_npz
from o2flow.io.root.reading import is_root_file, open_root
from o2flow.io.sidecars import read_sidecar, sidecar


def read_provenance(path: Path) -> Any:
    with reading(path), open_regular_file(path) as stream:
        if (record := read_sidecar(path)) is not None:
            del record["file"]
            return record
        if is_own_file(path, QC_PAGE):
            foot = stream.read().rpartition(b"<pre>")[2].partition(b"</pre>")[0]
            return json.loads(html.unescape(foot.decode()))
        if not (is_root := is_root_file(path)) and not zipfile.is_zipfile(stream):
            raise FormatError(f"it is no ROOT file, QC page or .npz, and no {sidecar(path).name} describes it")
        with open_root(stream) if is_root else open_npz(stream) as labels:
            if PROVENANCE_KEY not in labels:
                raise FormatError("it does not say what has made it: that was another program, or o2flow 0.1")
            cut = {"cut": str(labels[CUT_KEY])} if CUT_KEY in labels else {}
            return json.loads(str(labels[PROVENANCE_KEY])) | cut
