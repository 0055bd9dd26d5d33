"""Draws charts as SVG for the page, whose style sheet gives them their look."""

import base64
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import ArrayLike, NDArray

COLOURS = ("#1f5fbf", "#e07b00")  # of the run and of its overlay; told apart also by the colour-blind
ALARM, HOT, GREY = "#d01818", "#e020c0", "#8a93a3"
WIDTH, HEIGHT = 420, 290

_LEFT, _RIGHT, _TOP, _BOTTOM, _COLOUR_BAR = 62, 18, 8, 42, 54
_SHADES = ((240, 220, 110), (130, 205, 140), (40, 150, 150), (45, 85, 150), (45, 25, 85))  # from little to much

Floats = NDArray[Any]


class Scale(NamedTuple):
    low: float
    high: float
    label: str = ""
    is_logarithmic: bool = False
    is_whole: bool = False
    numbers: Mapping[float, float] | None = None  # to show at these places, instead of even ticks

    def share(self, values: ArrayLike) -> Floats:
        """From 0 at its low end to 1 at its high one."""
        given = [np.asarray(each, float) for each in (values, self.low, self.high)]
        with np.errstate(all="ignore"):
            at, low, high = map(np.log, given) if self.is_logarithmic else given
            return np.asarray((at - low) / (high - low))

    def ticks(self, most: int) -> Floats:
        if self.numbers:
            return np.array(list(self.numbers))
        if self.is_logarithmic:
            decades = 10.0 ** np.arange(np.floor(np.log10(self.low)), np.log10(self.high) + 1)
            choices = [np.outer(decades, (1, 2, 5)).ravel(), *(decades[::step] for step in (1, 2, 3, 5))]
        else:
            unit = 10.0 ** np.floor(np.log10((self.high - self.low) / most))
            steps = [max(unit * factor, self.is_whole) for factor in (1, 2, 5, 10, 20)]
            choices = [step * np.arange(np.floor(self.low / step), self.high / step + 1) + 0.0 for step in steps]
        inside = [each[np.abs(self.share(each) - 0.5) < 0.5001] for each in choices]
        return next((each for each in inside if len(each) <= most), inside[-1])


def around(values: ArrayLike, label: str, least_span: float = 1.0, room_above: float = 0.1) -> Scale:
    finite = np.asarray(values, float)[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    margin = max(least_span - (high - low), 0) / 2
    span = max(high - low + 2 * margin, 1e-6 * abs(high))
    return Scale(low - margin - 0.1 * span, high + margin + room_above * span, label)


def shades(shares: Floats) -> NDArray[np.uint8]:
    """Red, green and blue in a last axis. NaN is white."""
    places = np.linspace(0, 1, len(_SHADES))
    channels = [np.nan_to_num(np.interp(shares, places, each), nan=255) for each in zip(*_SHADES, strict=True)]
    return np.stack(channels, axis=-1).astype(np.uint8)


def as_rgb(colour: str) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour[1:]))


class Panel:
    """A pair of axes. What is drawn beyond them is cut off."""

    def __init__(self, box: tuple[float, float, float, float], x: Scale, y: Scale, has_x_labels: bool = True) -> None:
        self.box, self._x, self._y, self._has_x_labels = box, x, y, has_x_labels
        self._parts: list[str] = []
        self._notes = 0

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, kind: str = "line") -> None:
        """With two dimensions, a line for each row. NaN leaves a gap."""
        across, up = np.atleast_2d(*np.broadcast_arrays(*self._pixels(x, y)))
        is_known = np.isfinite(across + up)
        follows = np.pad(is_known, ((0, 0), (1, 0)))[:, :-1]
        points = zip(*(each[is_known].tolist() for each in (follows, across, up)), strict=True)
        path = "".join(f"{'L' if joined else 'M'}{x:.1f} {y:.1f}" for joined, x, y in points)
        self._parts.append(f'<path class="{kind}" color="{colour}" d="{path}"/>')

    def steps(self, edges: Floats, values: Floats, colour: str, is_filled: bool = False) -> None:
        x, y = (
            np.repeat(edges, 2),
            np.pad(np.repeat(values, 2), 1, constant_values=self._y.low if is_filled else np.nan),
        )
        self.line(x, y, colour, "line filled" if is_filled else "line")

    def points(self, x: Floats, y: Floats, low: Floats, high: Floats, colour: str, kind: str = "dots") -> None:
        self.line(np.transpose([x, x]), np.transpose([low, high]), colour, "thin")
        self.line(np.transpose([x, x]), np.transpose([y, y]), colour, kind)

    def level(self, y: float, colour: str = GREY) -> None:
        self.line([self._x.low, self._x.high], [y, y], colour, "dashed")

    def band(self, low: float, high: float, colour: str) -> None:
        self.line([low, low, high, high], np.take(self._y[:2], [0, 1, 1, 0]), colour, "filled")

    def image(self, pixels: NDArray[np.uint8]) -> None:
        """By x, y and colour. It fills the panel."""
        self._parts.append(_image(pixels, *self.box[2:]))

    def label(self, x: float, y: float, text: str, kind: str = "middle") -> None:
        across, up = self._pixels(x, y)
        self._parts.append(_text(float(across), float(up) + 4, text, kind))

    def note(self, text: str, colour: str = "currentColor") -> None:
        """A further line in the upper right corner."""
        self._notes += 1
        self._parts.append(_text(self.box[2] - 8, 15 * self._notes + 2, text, "end note", f' fill="{colour}"'))

    def legend(self, names: Sequence[str], colours: Sequence[str]) -> None:
        """In a row along the top."""
        for number, (name, colour) in enumerate(zip(names, colours, strict=False)):
            self._parts.append(_text(10 + 32 * number, 17, name, "start note", f' fill="{colour}"'))

    def svg(self) -> Iterator[str]:
        left, top, width, height = self.box
        x_ticks, y_ticks = self._x.ticks(max(int(width / 42), 2)), self._y.ticks(max(int(height / 30), 3))
        across, up = self._pixels(x_ticks, y_ticks)
        marks = "".join([*(f"M{x:.1f} {height:.1f}v4" for x in across), *(f"M0 {y:.1f}h-4" for y in up)])
        yield f'<g transform="translate({left:.1f} {top:.1f})"><svg width="{width:.1f}" height="{height:.1f}">'
        yield from self._parts
        yield f'</svg><path class="frame" d="M0 0H{width:.1f}V{height:.1f}H0z{marks}"/>'
        for tick, y in zip(y_ticks, up, strict=True):
            yield _text(-7, y + 4, _number(tick), "end")
        yield _text(-height / 2, 12 - _LEFT, self._y.label, "middle", ' transform="rotate(-90)"')
        if self._has_x_labels:
            for tick, x in zip(self._x.numbers.values() if self._x.numbers else x_ticks, across, strict=True):
                yield _text(x, height + 17, _number(tick), "middle")
            yield _text(width, height + 35, self._x.label, "end")
        yield "</g>"

    def _pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        return self.box[2] * self._x.share(x).clip(-1, 2), self.box[3] * (1 - self._y.share(y).clip(-1, 2))


class Chart:
    def __init__(self, width: float = WIDTH, height: float = HEIGHT, colours: Scale | None = None) -> None:
        self._size, self._colours = (width, height), colours
        self._panels: list[Panel] = []
        self._box = _LEFT, _TOP, width - _LEFT - _RIGHT - _COLOUR_BAR * bool(colours), height - _TOP - _BOTTOM

    @property
    def columns(self) -> int:
        """Of the six that the page has."""
        return round(2 * self._size[0] / WIDTH)

    def panel(self, x: Scale, y: Scale, between: Sequence[float] = (0, 1)) -> Panel:
        """`between` are the shares of the height, from the top."""
        left, top, width, height = self._box
        box = left, top + between[0] * height, width, (between[1] - between[0]) * height
        self._panels.append(Panel(box, x, y, has_x_labels=between[1] == 1))
        return self._panels[-1]

    def to_scale(self, x: Scale, y: Scale) -> Panel:
        """A panel in which both axes have the same unit."""
        left, top, width, height = self._box
        unit = min(width / (x.high - x.low), height / (y.high - y.low))
        self._box = left, top, unit * (x.high - x.low), unit * (y.high - y.low)
        return self.panel(x, y)

    def svg(self, description: str) -> Markup:
        parts = [part for panel in self._panels for part in panel.svg()]
        head = '<svg role="img" aria-label="{}" viewBox="0 0 {:g} {:g}">'.format(escape(description), *self._size)
        return Markup("".join([head, *parts, *self._colour_bar(), "</svg>"]))

    def _colour_bar(self) -> Iterator[str]:
        if scale := self._colours:
            left, top, width, height = self._box
            bar = _image(shades(np.linspace(0, 1, 64)[None]), 10, height)
            yield f'<g transform="translate({left + width + 8:.1f} {top})">{bar}'
            for tick in scale.ticks(7):
                yield _text(13, height * (1 - float(scale.share(tick))) + 4, _number(tick), "start")
            yield _text(-height / 2, _COLOUR_BAR + 6, scale.label, "middle", ' transform="rotate(-90)"') + "</g>"


def _text(x: float, y: float, text: str, kind: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" class="{kind}"{more}>{escape(text)}</text>'


def _number(value: float) -> str:
    factor, suffix = (1e6, "M") if abs(value) >= 1e6 else (1e3, "k") if abs(value) >= 1e4 else (1, "")
    return f"{value / factor:g}{suffix}".replace("-", "−")


def _image(pixels: NDArray[np.uint8], width: float, height: float) -> str:
    url = f"data:image/png;base64,{base64.b64encode(_png(pixels.transpose(1, 0, 2)[::-1])).decode()}"
    return f'<image width="{width:.1f}" height="{height:.1f}" preserveAspectRatio="none" href="{url}"/>'


def _png(rows: NDArray[np.uint8]) -> bytes:
    def chunk(kind: bytes, content: bytes) -> bytes:
        return len(content).to_bytes(4) + kind + content + zlib.crc32(kind + content).to_bytes(4)

    header = struct.pack(">IIBBBBB", rows.shape[1], len(rows), 8, 2, 0, 0, 0)  # 8 bits each of red, green and blue
    lines = np.pad(rows.reshape(len(rows), -1), ((0, 0), (1, 0))).tobytes()
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")
