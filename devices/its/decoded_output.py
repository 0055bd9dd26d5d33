"""What its-entropy-decoder sends of a CTF's clusters, by --mask-noise and --its-digits."""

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
        self._conditions: dict[str, bytes] = {}
        self._masker: Clusterer | None = None
        self._spreader: Spreader | None = None

    def update_condition(self, binding: str, content: bytes) -> None:
        self._conditions[binding], self._masker, self._spreader = content, None, None

    def outputs(self, clusters: Clusters) -> Arrays:
        if self._masks_noise:
            clusters = self._without_noise(clusters)
        if not self._gives_digits:
            return vars(clusters)
        if not self._spreads:
            return as_digit_messages(clusters)
        self._spreader = self._spreader or Spreader(parse_dictionary_shapes(self._conditions["dictionary"]))
        return {name: array for name, array in vars(self._spreader.digits_of(clusters)).items() if array is not None}

    def _without_noise(self, clusters: Clusters) -> Clusters:
        """As in O2, only single pixels are masked, and no whole chips."""
        if not self._masker:
            shapes = parse_dictionary_shapes(self._conditions["dictionary"])
            noisy = parse_noise_map(self._conditions[NOISE_MAP.binding]).keys
            self._masker = Clusterer(CpuBackend(thread_count()), PLAIN, shapes, None, self._uses_dictionary, noisy)
        made = self._masker.regroup(clusters)
        sizes = made.noisy_pixels, len(clusters.compact), len(made.clusters.compact)
        log.info("Masked %d noisy pixels, which leaves of %d clusters %d", *sizes)
        return made.clusters
