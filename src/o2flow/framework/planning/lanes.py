"""--pipeline: a device runs as N processes, and timeslice t goes to lane t mod N."""

import re
from collections.abc import Mapping, Sequence

from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.specs import DeviceSpec

MAX_LANES = 64


def parse_pipeline(text: str) -> dict[str, int]:
    lanes: dict[str, int] = {}
    for item in filter(None, map(str.strip, text.split(","))):
        found = re.fullmatch(r"([^:\s]+)\s*:\s*([0-9]{1,9})", item)
        if not found:
            raise UserError(f"bad pipeline definition. Syntax <processor>:<pipeline>, not '{item}'")
        name, count = found[1], int(found[2])
        if not 1 <= count <= MAX_LANES:
            raise UserError(f"--pipeline {item}: a device has from 1 to {MAX_LANES} lanes")
        if lanes.setdefault(name, count) != count:
            raise UserError(f"conflicting values for the lanes of {name}: {lanes[name]} and {count}")
    return lanes


def process_ids(device: str, lanes: int) -> list[str]:
    return [device] if lanes == 1 else [f"{device}_t{lane}" for lane in range(lanes)]


def check_lanes(lanes: Mapping[str, int], devices: Sequence[DeviceSpec], keeps_checkpoint: bool) -> None:
    by_name = {device.name: device for device in devices}
    for name, count in lanes.items():
        subject = f"--pipeline {name}:{count}"
        if name not in by_name:
            known = ", ".join(by_name)
            raise UserError(f"{subject} names no device of this workflow ({known}).{did_you_mean(name, by_name)}")
        if count > 1 and by_name[name].has_file_per_lane:
            if keeps_checkpoint:
                raise UserError(
                    f"{subject} does not go with --resume, since a checkpoint follows one file of each writer"
                )
        elif count > 1 and not by_name[name].is_stateless:
            raise UserError(f"{subject}: readers, writers and devices that keep state must see every timeframe")
        for taken in (by_name.keys() - {name}) & set(process_ids(name, count)):
            raise UserError(f"Name {taken} is used twice: by a device, and by a lane of {name}.")
