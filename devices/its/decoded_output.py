"""What its-entropy-decoder sends of a CTF's clusters, by --mask-noise and --its-digits."""

from typing import Any

from o2flow.compute.cpu import CpuBackend
from o2flow.devices.its.clustering_specs import CLUSTERER, IGNORE_DICTIONARY, NOISE_MAP
from o2flow.framework.device import Arrays, Context
from o2flow.framework.log import log
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.settings import PLAIN
from o2flow.its.clustering.spreading import Spreader
from o2flow.its.files.condition_files import parse_dictionary_shapes
from o2flow.its.files.pixel_maps import parse_noise_map
from o2flow.its.records import Clusters
from o2flow.threads import thread_count


def as_digit_messages(clusters: Clusters) -> Arrays:
    """Only for the clusterer."""
    return {"digits" if name == "compact" else name: array for name, array in vars(clusters).items()}


class DecodedOutput:
    def __init__(self, context: Context) -> None:
        self._uses_dictionary = not context.options.get(IGNORE_DICTIONARY.name)
        self._gives_digits = any(spec.binding == "digits" for spec in context.spec.outputs)
        self._masks_noise = NOISE_MAP in context.spec.conditions
        # The clusterer takes stored clusters as they are, which spares making and moving five times as many digits.
        self._spreads = self._gives_digits and any(each.built_in != CLUSTERER.built_in for each in context.consumers)
        self._parsed: dict[str, Any] = {}
        self._masker: Clusterer | None = None
        self._spreader: Spreader | None = None

    def update_condition(self, binding: str, content: bytes) -> None:
        """As in O2, only single pixels are masked, and no whole chips."""
        if not (self._masks_noise or self._spreads):
            return
        parsed, is_map = self._parsed, binding == NOISE_MAP.binding
        parsed[binding] = parse_noise_map(content).keys if is_map else parse_dictionary_shapes(content)
        if self._spreads and not is_map:
            self._spreader = Spreader(parsed[binding])
        if NOISE_MAP.binding in parsed and "dictionary" in parsed:
            backend, noisy = CpuBackend(thread_count()), parsed[NOISE_MAP.binding]
            self._masker = Clusterer(backend, PLAIN, parsed["dictionary"], None, self._uses_dictionary, noisy)

    def outputs(self, clusters: Clusters) -> Arrays:
        if self._masker:
            made = self._masker.regroup(clusters)
            sizes = made.noisy_pixels, len(clusters.compact), len(made.clusters.compact)
            log.info("Masked %d noisy pixels, which turns %d clusters into %d", *sizes)
            clusters = made.clusters
        if self._spreader:
            return vars(self._spreader.digits_of(clusters))
        return as_digit_messages(clusters) if self._gives_digits else vars(clusters)
