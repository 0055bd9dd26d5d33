"""The cluster dictionary, for a device that needs it only to part the patterns of staggered layers."""

from functools import lru_cache

from o2flow.devices.its.specs import TOPOLOGIES
from o2flow.errors import UserError
from o2flow.framework.device import Context
from o2flow.its.files.condition_files import parse_dictionary
from o2flow.its.records import Records
from o2flow.messages.headers import Timing

_parsed = lru_cache(1)(parse_dictionary)


def topologies_at(context: Context, timing: Timing) -> Records:
    if (content := context.condition(TOPOLOGIES.binding, timing)) is None:
        raise UserError(
            f"staggered layers are stored apart, and to share out their patterns takes {TOPOLOGIES.path}, "
            "which the conditions lack. Name a snapshot or a server with --condition-backend"
        )
    return _parsed(content)
