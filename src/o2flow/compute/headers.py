"""Reads structs, constants and enums from the kernels' headers, which are their only definition.

A name is given with its namespace, which is also the folder of its header: dtype_of("its::Vertex").
"""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True, eq=False)
class Type:
    name: str
    dtype: np.dtype[Any]
    alignment: int
    members: "dict[str, Type]" = field(default_factory=dict)
    element: "Type | None" = None  # Of a Span or a Table.


_NUMBERS = {"bool": "?", "u8": "u1", "short": "i2", "u16": "u2", "int": "i4", "u32": "u4", "i64": "i8", "u64": "u8"}
_NUMBERS |= {"float": "f4", "double": "f8", "IntLike<float>": "i4"}
_ADDRESS_AND_SIZE = np.dtype([("address", "u8"), ("size", "i8")])
EXTENT = Type("Extent", _ADDRESS_AND_SIZE, 8)


def dtype_of(name: str) -> np.dtype[Any]:
    return type_of(name).dtype


def record(name: str, values: Mapping[str, Any]) -> np.void:
    """The struct's members are picked from `values`, which may hold more."""
    struct = type_of(name)
    result: np.void = np.array([tuple(values[member] for member in struct.members)], struct.dtype)[0]
    return result


def constant(name: str) -> Any:
    """A constexpr number of a namespace or of a struct. A float has the digits that the header gives it."""
    scope, _, own_name = name.rpartition("::")
    return _evaluate(own_name, scope)


def enumerators(name: str) -> list[str]:
    """In the order of their values, as words: kCutShort gives "cut short"."""
    scope, _, own_name = name.partition("::")
    body = _declaration(scope, own_name).partition("{")[2]
    if "=" in body:
        raise ValueError(f"Python reads only enums that count from 0, and {name} sets values")
    return [" ".join(re.findall(r"[A-Z][^A-Z]*", word)).lower() for word in re.findall(r"\w+", body)]


@functools.cache
def type_of(name: str, namespace: str = "") -> Type:
    """What a type's name means in a namespace."""
    name = name.removeprefix("const ").rstrip("& ")
    if name in _NUMBERS:
        return Type(name, np.dtype(_NUMBERS[name]), np.dtype(_NUMBERS[name]).itemsize)
    if name == EXTENT.name:
        return EXTENT
    template, _, argument = name.removesuffix(">").partition("<")
    if template in ("Span", "Table"):
        element = type_of(argument, namespace)
        return Type(f"{template}<{element.name}>", _ADDRESS_AND_SIZE, 8, element=element)
    home, _, own_name = template.rpartition("::")
    home = home or namespace
    text = _declaration(home, own_name)
    if text.startswith("using"):
        return type_of(text.rpartition("=")[2].removeprefix("using").strip() + name[len(template) :], home)
    if text.startswith("enum"):
        return type_of("int")
    if parameter := re.match(r"template <\w+ (\w+)>", text):
        argument = type_of(argument, namespace).name
        text = argument.join(re.split(rf"\b{parameter[1]}\b", text[parameter.end() :]))
    return _lay_out(f"{home}::{own_name}" + f"<{argument}>" * bool(argument), text)


@functools.cache
def _lay_out(name: str, text: str) -> Type:
    """By the rules of C. Each launch checks the sizes against the compiler's, and a test every offset."""
    scope = name.partition("<")[0]
    namespace, (head, _, body) = scope.partition("::")[0], text.partition("{")
    if ":" in head:
        raise ValueError(f"Python reads no struct that has a base, as {name} has")
    members: dict[str, Type] = {}
    offsets, end, alignment = [], 0, _asked_alignment(head, namespace)
    for statement in _member_statements(body):
        stored, _, seen_as = statement.partition("O2FLOW_SEEN_AS(")
        declared = _members(stored, scope)
        own_alignment = max(one.alignment for one in declared.values())
        alignment = max(alignment, own_alignment, _asked_alignment(stored, namespace))
        end += -end % max(own_alignment, _asked_alignment(stored, namespace))
        expected_end = end + sum(one.dtype.itemsize for one in declared.values())
        for part in seen_as[:-1].split("|") if seen_as else [stored]:
            for member, its_type in _members(part, scope).items():
                members[member] = its_type
                offsets.append(end)
                end += its_type.dtype.itemsize
        if end != expected_end:
            raise ValueError(f"{name}: the two sides of '{statement}' differ in size")
    fields: Any = {"names": list(members), "formats": [one.dtype for one in members.values()], "offsets": offsets}
    return Type(name, np.dtype(fields | {"itemsize": end + -end % alignment}), alignment, members)


def _member_statements(body: str) -> list[str]:
    depth, outside_braces = 0, []
    for piece in re.split(r"([{}])", body):
        depth += (piece == "{") - (piece == "}")
        if depth == 0:
            outside_braces.append(";" if piece == "}" else piece)
    statements = (" ".join(part.partition(" = ")[0].split()) for part in "".join(outside_braces).split(";"))
    is_no_member = r"(static|using|template|struct|enum)\b|.*(?<!alignas)(?<!O2FLOW_SEEN_AS)\(|$"
    return [statement for statement in statements if not re.match(is_no_member, statement)]


def _members(statement: str, scope: str) -> dict[str, Type]:
    """Of a statement such as `float x, cov[6]`."""
    parts = re.fullmatch(r"\s*(?:alignas\(\w+\) )?([\w:]+(?:<.*>)?) (\w.*?)\s*", statement)
    if not parts or parts[1] == "const":
        raise ValueError(f"Python cannot read the member '{statement}' of {scope}")
    element, members = type_of(parts[1], scope.partition("::")[0]), {}
    for declarator in parts[2].split(", "):
        shape = tuple(_evaluate(length, scope) for length in re.findall(r"\[(.*?)\]", declarator))
        array = Type(f"{element.name}{list(shape)}", np.dtype((element.dtype, shape)), element.alignment)
        members[declarator.partition("[")[0]] = array if shape else element
    return members


def _asked_alignment(text: str, namespace: str) -> int:
    asked = re.findall(r"alignas\((.*?)\)", text)
    return max((int(one) if one.isdigit() else type_of(one, namespace).alignment for one in asked), default=1)


def _evaluate(expression: str, scope: str) -> Any:
    """Arithmetic on numbers and on constants, whose names begin with k."""

    def value_of(match: re.Match[str]) -> str:
        namespace, _, struct = scope.partition("::")
        if match[1]:
            return f"({constant(match[0] if match[1].islower() else f'{namespace}::{match[0]}')})"
        definition = rf"\b{match[2]} = ([^,;]+)"
        if struct and (found := re.search(definition, _declaration(namespace, struct))):
            return f"({_evaluate(found[1], scope)})"
        return f"({_evaluate(_constants(namespace)[match[2]], namespace)})"

    text = re.sub(r"((?:\w+::)*)\b(k[A-Z]\w*)", value_of, re.sub(r"(\d\.[\de-]*)f\b", r"\1", expression))
    return eval(text if "." in text else text.replace("/", "//"), {"__builtins__": {}})


@functools.cache
def _text(namespace: str) -> str:
    headers = sorted((ROOT / namespace).rglob("*.h")) if namespace else []
    return re.sub(r"//.*", "", "\n".join(header.read_text(encoding="utf-8") for header in headers))


@functools.cache
def _constants(namespace: str) -> dict[str, str]:
    statements = ";".join(re.findall(r"\nconstexpr ([^;]*)", _text(namespace)))
    return dict(re.findall(r"(\w+) =\s+([^,;]+)", statements))


@functools.cache
def _starts(namespace: str) -> dict[str, int]:
    head = r"\n(?:template <.*>\n)?(?:struct|enum|using) (?:alignas\(\w+\) |\w+::)*(\w+)"
    return {match[1]: match.start() + 1 for match in re.finditer(head, _text(namespace))}


def _declaration(namespace: str, name: str) -> str:
    """Up to its last brace or semicolon. As clang-format writes it, it begins and ends in the first column."""
    if name not in _starts(namespace):
        raise LookupError(f"no header under {ROOT / namespace} declares {namespace}::{name}")
    text, start = _text(namespace), _starts(namespace)[name]
    end = ";" if text.startswith("using", start) else "};" if text.startswith("enum", start) else "\n};"
    return text[start : text.index(end, start)]
