"""The two ways in which a ROOT file of results can be laid out. Every command imports this, so it needs no numpy."""

from enum import StrEnum
from typing import NoReturn

from o2flow.errors import UserError


class RootLayout(StrEnum):
    COLUMNS = "columns"  # plain branches, which need no classes to be read
    O2 = "o2"  # O2's own classes, for its readers

    @classmethod
    def _missing_(cls, value: object) -> NoReturn:
        raise UserError(f"the ROOT layout is {' or '.join(cls)}, not {value!r}")
