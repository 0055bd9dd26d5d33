"""What the tracker declares for its field."""

from collections.abc import Mapping
from typing import Any

from o2flow.framework.declaring.specs import ConditionSpec, OptionSpec

CONDITIONS = (ConditionSpec("tpc_tracking_field", "GLO/Config/GRPMagField", on_demand=True),)
OPTIONS: tuple[OptionSpec, ...] = ()
KEY_PREFIXES: tuple[str, ...] = ()


def check(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    return ()
