"""--configFile: the keys of --configKeyValues in an .ini or .json file, where a section or an object is a group."""

import configparser
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from o2flow.errors import UserError

MAX_BYTES = 1 << 20


def read_config_file(name: str) -> dict[str, str]:
    path = Path(name)
    parse = {".ini": _ini_items, ".json": _json_items}.get(path.suffix.lower())
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_BYTES + 1)
        if parse is None:
            raise ValueError("its name must end in .ini or .json")
        if len(text) > MAX_BYTES:
            raise ValueError(f"it is longer than the limit of {MAX_BYTES} characters")
        return _without_repeats(list(parse(text)))
    except FileNotFoundError:
        raise UserError(f"{name} : config file does not exist!") from None
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"cannot read {name}: it is not UTF-8 text") from None
    except RecursionError:
        raise UserError(f"cannot read {name}: it is nested too deeply") from None
    except (ValueError, configparser.Error) as error:
        raise UserError(f"cannot read {name}: {' '.join(str(error).split())}") from None


def _ini_items(text: str) -> Iterator[tuple[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"), default_section="")
    parser.optionxform = str  # type: ignore[method-assign, assignment]
    # An indented line would continue the value above it.
    parser.read_file(map(str.strip, text.splitlines()), "the file")
    for group in parser.sections():
        for key, value in parser[group].items():
            yield f"{group.strip()}.{key}", value.strip("\"'")


def _json_items(text: str) -> Iterator[tuple[str, str]]:
    content = json.loads(text, object_pairs_hook=_without_repeats)
    if not isinstance(content, dict):
        raise ValueError('it must hold an object, such as {"Group": {"key": 1}}')
    for group, values in content.items():
        yield from _flattened(group, values)


def _flattened(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _flattened(f"{key}.{name}", inner)
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            yield from _flattened(f"{key}[{index}]", inner)
    else:
        yield key, value.strip() if isinstance(value, str) else json.dumps(value)


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in items:
        if key in values and values[key] != value:
            raise ValueError(f"it gives {key} twice, as {values[key]} and as {value}")
        values[key] = value
    return values
