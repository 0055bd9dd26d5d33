"""What O2 has besides what the devices declare. It knows detectors, so the framework is given it."""

from collections.abc import Collection, Iterable

from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec


class Vocabulary:
    """This one is empty."""

    planner = ""  # `module:function`, which turns the declared Plan into the one that runs, on the run's machine

    def options_of(self, devices: Iterable[str]) -> list[OptionSpec]:
        """The accepted and the refused options of every command, and of these devices."""
        return []

    def commands_with(self, option: str) -> list[str]:
        return []

    def has_device(self, name: str) -> bool:
        return False

    def is_accepted(self, key: str, value: str) -> bool:
        """Whether no device need see the key. Raises NotSupportedError."""
        return False

    def is_obeyed(self, key: str) -> bool:
        """By some device, which this pipe may lack."""
        return False

    def key_hint(self, key: str) -> str:
        return ""

    def wiring_hint(self, devices: Collection[DeviceSpec]) -> str:
        """For a pipe whose devices do not fit together."""
        return ""
