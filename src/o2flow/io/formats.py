"""The name and version that each of our stored formats carries."""

from dataclasses import dataclass, field

from o2flow.errors import FormatError
from o2flow.io.provenance import Provenance

FORMAT_KEY, PROVENANCE_KEY, CUT_KEY = "o2flow_format", "o2flow_provenance", "o2flow_cut"


@dataclass(frozen=True)
class Format:
    """One of our stored formats."""

    name: str
    version: int
    also_read: tuple[int, ...] = field(default=(), compare=False)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    def labels(self, provenance: Provenance) -> dict[str, str]:
        """What a ROOT file or an .npz of this format says about itself."""
        cut = {CUT_KEY: provenance.cut} if provenance.cut else {}
        return {FORMAT_KEY: str(self), PROVENANCE_KEY: str(provenance), **cut}

    def check(self, stored: str | None) -> int:
        """Returns the stored version."""
        if stored is None:
            raise FormatError(f"it has no format version, so it is no o2flow {self.name} file")
        name, _, version = stored.rpartition(" ")
        if name != self.name:
            raise FormatError(f"its format is {stored!r}, not {self.name}")
        if version not in (known := list(map(str, sorted({self.version, *self.also_read})))):
            raise FormatError(
                f"it has {name} format version {version}, and this o2flow reads version {' or '.join(known)}"
            )
        return int(version)
