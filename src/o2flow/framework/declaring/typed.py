"""What the user has typed, in the three kinds: obeyed, accepted without effect, and refused."""

from typing import Any

from o2flow.framework.declaring.specs import OptionSpec, OptionValue


class Typed(dict[str, Any]):
    """Its items are the values that are obeyed, by name."""

    def __init__(self) -> None:
        super().__init__()
        self.accepted: list[str] = []
        self.refusals: list[str] = []
        self.only_for: dict[str, str] = {}  # by option, its one device, where several of the command have it

    def add(self, spec: OptionSpec, value: OptionValue) -> None:
        if spec.is_obeyed:
            self[spec.name] = value
        elif spec.refusal is None or value in spec.choices:
            self.accepted.append(f"--{spec.name}")
        else:
            self.refuse(f"--{spec.name}" if spec.kind == "flag" else f"--{spec.name} {value}", spec.refusal)

    def refuse(self, words: str, reason: str) -> None:
        self.refusals.append(f"{words} is not supported: {reason}")
