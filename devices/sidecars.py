"""Outputs whose format has no room to say what has made them."""

from pathlib import Path

from o2flow.files.provenance import sidecar
from o2flow.framework.device import Context


def stage_with_sidecar(context: Context, path: Path) -> Path:
    temporary = context.stage_output(path)
    context.stage_output(sidecar(path)).write_text(str(context.provenance()))
    return temporary
