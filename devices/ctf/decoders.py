"""its-entropy-decoder and tpc-entropy-decoder: encoded columns in, and decoded straight into the output messages."""

import time
from abc import abstractmethod

from o2flow.ctf.blocks import WORD
from o2flow.ctf.codec import Codec
from o2flow.ctf.encoded import Encoded, Layout
from o2flow.ctf.its import ITS, ItsDecoder
from o2flow.ctf.tpc import TPC, TpcDecoder
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.errors import FormatError, UserError
from o2flow.framework.device import Arrays, Context, Drop, Processor
from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.threads import thread_count


class _EntropyDecoder(Processor):
    def __init__(self, context: Context, layout: Layout) -> None:
        self._context, self._layout = context, layout
        self._codec = Codec(context.options["decoder-threads"] or thread_count())
        log.info("Columns are decoded with %s, on %d thread(s)", self._codec.backend.instructions, self._codec.threads)

    @abstractmethod
    def _decode(self, encoded: Encoded) -> tuple[Arrays, str]:
        """The outputs, and what they hold in words."""

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            check_layouts(inputs, {"words": WORD, "description": "u1"})
            encoded = Encoded.from_messages(self._layout, inputs["description"], inputs["words"])
        start = time.perf_counter()
        try:
            outputs, content = self._decode(encoded)
        except FormatError as error:
            reason = f"cannot read {encoded.origin}: {self._layout.detector}, {error}"
            raise (Drop if self._context.options["skip-damaged-tf"] else UserError)(reason) from None
        log.info("Decoded %s in %.2f ms", content, 1000 * (time.perf_counter() - start))
        return outputs


class ItsEntropyDecoder(_EntropyDecoder):
    def __init__(self, context: Context) -> None:
        super().__init__(context, ITS)
        self._decoder = ItsDecoder(self._codec)

    def _decode(self, encoded: Encoded) -> tuple[Arrays, str]:
        clusters = self._decoder.decode(encoded, self._context.output_memory)
        return vars(clusters), f"{len(clusters.compact)} clusters in {len(clusters.frames)} RO frames"


class TpcEntropyDecoder(_EntropyDecoder):
    def __init__(self, context: Context) -> None:
        super().__init__(context, TPC)
        self._decoder = TpcDecoder(self._codec)

    def _decode(self, encoded: Encoded) -> tuple[Arrays, str]:
        compressed, triggers = self._decoder.decode(encoded, self._context.output_memory)
        content = f"{compressed.header.clusters} TPC clusters and {encoded.fields['nTriggers']} triggers"
        return {"compressed": compressed.message, "triggers": triggers}, content
