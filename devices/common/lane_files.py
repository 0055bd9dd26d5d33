"""A writer with several lanes has a file for each."""

from pathlib import Path

from o2flow.framework.device import Context


def stage_for_lane(context: Context, path: Path, kind: str) -> Path:
    """The name tells the number of lanes too, so that the files of a run with another number are told apart."""
    if context.lanes > 1:
        path = path.with_name(
            f"{path.stem}_{context.lane + 1:0{len(str(context.lanes))}}of{context.lanes}{path.suffix}"
        )
    return context.stage_output(path, kind)
