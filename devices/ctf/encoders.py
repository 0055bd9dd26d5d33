"""its-entropy-encoder and tpc-entropy-encoder: a detector's data in, and its share of a CTF out."""

import time
from abc import abstractmethod

from o2flow.ctf.codec import Codec
from o2flow.ctf.encoded import Share
from o2flow.ctf.its import ItsEncoder
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc, unjoinable
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.ctf.encoder_specs import SEPARATE_COLUMNS
from o2flow.devices.ctf.messages import messages_of
from o2flow.devices.its.cluster_messages import clusters_of
from o2flow.devices.its.topologies import topologies_at
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.its.layer_patterns import clusters_by_layer
from o2flow.messages.headers import Timing
from o2flow.threads import thread_count
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.triggers import NO_TRIGGERS, TRIGGER


class _EntropyEncoder(Processor):
    def __init__(self, context: Context, detector: str) -> None:
        self._context, self._detector = context, detector
        self._codec = Codec(context.options["encoder-threads"] or thread_count())
        log.info("Columns are encoded with %s, on %d thread(s)", self._codec.backend.instructions, self._codec.threads)
        self._cpu_seconds, self._real_seconds, self._timeframes = 0.0, 0.0, 0

    @abstractmethod
    def _encode(self, timing: Timing, inputs: Arrays) -> Share: ...

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        cpu_start, real_start = time.process_time(), time.perf_counter()
        with naming_timeframe(timing):
            share = self._encode(timing, inputs)
        cpu_seconds = time.process_time() - cpu_start
        self._cpu_seconds += cpu_seconds
        self._real_seconds += time.perf_counter() - real_start
        self._timeframes += 1
        raw = sum(len(values) * values.dtype.itemsize for values in inputs.values())
        columns = sum(record.length * record.value_bytes for part in share.parts for record in part.metadata)
        sizes = raw, columns, share.words.nbytes
        log.info("raw input:%d/input to encode:%d/ctf size:%d bytes in %.3g s", *sizes, cpu_seconds)
        return messages_of(share, "")

    def finish(self) -> None:
        totals = self._cpu_seconds, self._real_seconds, self._timeframes
        log.info("%s Entropy Encoding total timing: Cpu: %.3e Real: %.3e s in %d slots", self._detector, *totals)


class ItsEntropyEncoder(_EntropyEncoder):
    def __init__(self, context: Context) -> None:
        super().__init__(context, "ITS")
        self._encoder = ItsEncoder(self._codec)

    def _encode(self, timing: Timing, inputs: Arrays) -> Share:
        clusters = clusters_of(inputs)
        if clusters.layer_starts is None:
            return self._encoder.encode(clusters, self._context.output_memory)
        layers = clusters_by_layer(clusters, topologies_at(self._context, timing))
        return self._encoder.encode_layers(layers, self._context.output_memory)


class TpcEntropyEncoder(_EntropyEncoder):
    def __init__(self, context: Context) -> None:
        super().__init__(context, "TPC")

    def _encode(self, timing: Timing, inputs: Arrays) -> Share:
        check_layouts(inputs, {"compressed": "u1", "triggers": TRIGGER})
        timeframe = TpcTimeframe(CompressedClusters(inputs["compressed"]), inputs.get("triggers", NO_TRIGGERS))
        joins = not self._context.options[SEPARATE_COLUMNS.name]
        encoded = encode_tpc(self._codec, timeframe, joins, take_memory=self._context.output_memory)
        if joins and not encoded.fields["flags"]:
            why = unjoinable(timeframe.compressed)
            log.info("Timeframe %d is stored without joint columns: %s", timing.tf_counter, why)
        return encoded
