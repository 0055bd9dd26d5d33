"""O2's compression modes."""

from enum import IntFlag


class Modes(IntFlag):
    TRUNCATION = 1
    DIFFERENCES = 2
    TRACK_MODEL = 4
    LOSSLESS = DIFFERENCES | TRACK_MODEL
    ALL = 7
