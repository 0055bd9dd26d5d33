"""O2's query syntax, `binding:ORIGIN/DESCRIPTION/subspec?key=value;…`, as the specs of a device."""

from collections.abc import Iterable

from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec
from o2flow.messages.data_type import Pattern

_IS_OPTIONAL = {"timeframe": False, "sporadic": True, "optional": True}
_ATTRIBUTES = ("lifetime", "ccdb-path")


def parse_query(text: str) -> tuple[tuple[DataSpec, ...], tuple[ConditionSpec, ...]]:
    """An item without a binding is bound to its own text."""
    if text.rstrip().endswith(";"):
        raise UserError(f"Parse error: Remove trailing ; in '{text}'")
    specs = [_parse_item(item.strip()) for item in text.split(";")] if text.strip() else []
    return (
        tuple(spec for spec in specs if isinstance(spec, DataSpec)),
        tuple(spec for spec in specs if isinstance(spec, ConditionSpec)),
    )


def query_of(specs: Iterable[DataSpec]) -> str:
    return ";".join(f"{spec.binding}:{spec.data_type}{'?lifetime=sporadic' * spec.optional}" for spec in specs)


def pattern_of(spec: DataSpec) -> Pattern:
    try:
        return Pattern.parse(spec.data_type)
    except ValueError as error:
        raise UserError(str(error)) from None


def _parse_item(item: str) -> DataSpec | ConditionSpec:
    name, _, attribute_text = item.partition("?")
    binding, _, data_type = map(str.strip, name.partition(":")) if ":" in name else (name, "", name)
    if not binding:
        raise UserError(f"Parse error: empty binding string in '{item}'")
    pattern_of(DataSpec(binding, data_type))
    attributes = dict(attribute.partition("=")[::2] for attribute in attribute_text.split("&") if attribute)
    for key in sorted(attributes.keys() - _ATTRIBUTES):
        raise UserError(
            f"Parse error: the attribute {key} in '{item}' is not supported.{did_you_mean(key, _ATTRIBUTES)}"
        )
    lifetime, path = attributes.get("lifetime", "timeframe").lower(), attributes.get("ccdb-path")
    if (lifetime == "condition") != bool(path):
        raise UserError(f"Parse error: lifetime=condition and ccdb-path=PATH go together in '{item}'")
    if path:
        return ConditionSpec(binding, path.strip("/"))
    if lifetime not in _IS_OPTIONAL:
        raise UserError(f"lifetime={lifetime} in '{item}' is not supported: use {', '.join(_IS_OPTIONAL)} or condition")
    return DataSpec(binding, data_type, _IS_OPTIONAL[lifetime])
