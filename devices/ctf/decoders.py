"""its-entropy-decoder and tpc-entropy-decoder: encoded columns in, and decoded straight into the output messages."""

import time
from abc import abstractmethod
from functools import partial

from o2flow.ctf.blocks import Refusal
from o2flow.ctf.codec import Codec
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Encoded, Layout, Share
from o2flow.ctf.its import ITS, ItsDecoder
from o2flow.ctf.tpc import TPC, TpcDecoder
from o2flow.ctf.tpc_on_gpu import HalfDecoded
from o2flow.devices.common.inputs import naming_timeframe
from o2flow.devices.ctf.dictionaries import Dictionaries
from o2flow.devices.ctf.messages import share_in, unreadable
from o2flow.devices.ctf.specs import DICTIONARIES
from o2flow.devices.its.decoded_output import DecodedOutput
from o2flow.devices.tpc.half_decoded import half_decoded_outputs
from o2flow.devices.tpc.specs import LONG_COLUMNS
from o2flow.errors import FormatError
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.threads import thread_count


class _EntropyDecoder(Processor):
    def __init__(self, context: Context, layout: Layout) -> None:
        self._context, self._layout = context, layout
        self._codec = Codec(context.options["decoder-threads"] or thread_count())
        log.info("Columns are decoded with %s, on %d thread(s)", self._codec.backend.instructions, self._codec.threads)
        fetch = partial(context.condition, DICTIONARIES[layout.detector].binding)
        self._dictionaries = Dictionaries(layout, context.options["ctf-dict"], fetch)
        self._announced: object = None
        if self._dictionaries.file:
            context.note_input(self._dictionaries.file)

    @abstractmethod
    def _decode(self, encoded: Share, dictionary: Dictionary | None) -> tuple[Arrays, str]:
        """The outputs, and what they hold in words."""

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        with naming_timeframe(timing):
            encoded = share_in(inputs, self._layout) or Encoded.empty(self._layout)
        try:
            dictionary = self._dictionaries.needed_by(encoded, timing)
            start = time.perf_counter()
            outputs, content = self._decode(encoded, dictionary)
        except (FormatError, Refusal) as error:
            is_skipped = self._context.options["skip-damaged-tf"] and isinstance(error, FormatError)
            raise unreadable(encoded.parts[0].origin, self._layout.detector, error, is_skipped) from None
        if dictionary and dictionary.stamp != self._announced:
            self._announced = dictionary.stamp
            log.info("Tables come from %s, of %s", dictionary.origin, dictionary.stamp)
        log.info("Decoded %s in %.2f ms", content, 1000 * (time.perf_counter() - start))
        return outputs


class ItsEntropyDecoder(_EntropyDecoder):
    def __init__(self, context: Context) -> None:
        super().__init__(context, ITS)
        self._decoder, self._output = ItsDecoder(self._codec), DecodedOutput(context)

    def update_condition(self, binding: str, content: bytes) -> None:
        self._output.update_condition(binding, content)

    def _decode(self, encoded: Share, dictionary: Dictionary | None) -> tuple[Arrays, str]:
        clusters = self._decoder.decode(encoded, self._context.output_memory, dictionary)
        return self._output.outputs(clusters), f"{len(clusters.compact)} clusters in {len(clusters.frames)} RO frames"


class TpcEntropyDecoder(_EntropyDecoder):
    def __init__(self, context: Context) -> None:
        super().__init__(context, TPC)
        decoder, self._skips_damaged = TpcDecoder(self._codec), context.options["skip-damaged-tf"]
        self._decode_columns = decoder.decode_for_gpu if LONG_COLUMNS[0] in context.spec.outputs else decoder.decode

    def _decode(self, encoded: Share, dictionary: Dictionary | None) -> tuple[Arrays, str]:
        (part,) = encoded.parts
        decoded, triggers = self._decode_columns(encoded, self._context.output_memory, dictionary)
        content = f"{decoded.header.clusters} TPC clusters and {part.fields['nTriggers']} triggers"
        if isinstance(decoded, HalfDecoded):
            outputs = {**half_decoded_outputs(decoded, part.origin, self._skips_damaged), "triggers": triggers}
            return outputs, f"{content}, but for {len(decoded.long.columns)} columns that are left to the GPU,"
        return {"compressed": decoded.message, "triggers": triggers}, content
