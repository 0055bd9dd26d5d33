"""The field and the time range, which the encoder and the decoder must agree on."""

from array import array
from dataclasses import dataclass

from o2flow.errors import FormatError, UserError
from o2flow.tpc.keys import FIELD_KEY, TIME_KEY

NOT_RECORDED = -1_000_000
MAX_FIELD = 100.0  # kG
_MIN_FIELD = 1e-20  # Far weaker ones give denormal numbers, which O2 keeps and the kernels flush.
MAX_TIME_BIN = 2**18 - 1  # The last that a cluster's 24 bits can hold.

_FIELD_HINT = (
    ". O2 encodes with exactly 5.00668 kG · mL3Current / 30000 A, which is -5.00668 at -30 kA and 2.002672 at 12 kA. "
    "A rounded value or the measured field gives wrong clusters."
)


@dataclass(frozen=True)
class Conditions:
    bz: float = NOT_RECORDED  # kG
    max_time_bin: int = NOT_RECORDED  # 0 for triggered data

    def __post_init__(self) -> None:
        if self.bz != NOT_RECORDED and not abs(self.bz) <= MAX_FIELD:
            raise FormatError(f"solenoidBz is {self.bz:g}, and a field must lie within ±{MAX_FIELD:g} kG")
        if 0 < abs(self.bz) < _MIN_FIELD:
            raise FormatError(f"solenoidBz is {self.bz:g}, and a field must be 0 or at least {_MIN_FIELD:g} kG")
        if self.max_time_bin != NOT_RECORDED and not 0 <= self.max_time_bin <= MAX_TIME_BIN:
            raise FormatError(f"maxTimeBin is {self.max_time_bin}, and must lie between 0 and {MAX_TIME_BIN}")
        object.__setattr__(self, "bz", array("f", [self.bz])[0])

    def completed_by(
        self, configured: "Conditions", has_tracks: bool, of_run: "Conditions | None" = None
    ) -> "Conditions":
        """Tracks need both values, and are lost with wrong ones. Without tracks, the values are only passed on.

        Those of the run count only where neither the data nor the keys have one.
        """

        def settle(name: str, key: str, recorded: float, given: float, last: float, hint: str = "") -> float:
            if recorded == given == NOT_RECORDED:
                given = last
            if has_tracks and recorded == given == NOT_RECORDED:
                raise UserError(
                    f"the data does not record its {name}, which tracks need, and no conditions object gives it: "
                    f"give the key {key}{hint}"
                )
            if has_tracks and NOT_RECORDED not in (recorded, given) and recorded != given:
                raise UserError(f"the data has {name} {recorded:.8g}, but {key} is {given:.8g}")
            return given if recorded == NOT_RECORDED else recorded

        of_run = of_run or UNKNOWN_CONDITIONS
        return Conditions(
            settle("solenoidBz", FIELD_KEY, self.bz, configured.bz, of_run.bz, _FIELD_HINT),
            int(settle("maxTimeBin", TIME_KEY, self.max_time_bin, configured.max_time_bin, of_run.max_time_bin)),
        )


UNKNOWN_CONDITIONS = Conditions()
