"""A clusterer for its conditions and keys."""

from collections.abc import Callable, Mapping
from typing import Any

from o2flow.compute.backend import Backend
from o2flow.configs.keys import Keys
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.patches import NO_SHAPES
from o2flow.its.clustering.settings import clusterer_settings
from o2flow.its.files.condition_files import parse_dictionary_shapes
from o2flow.its.files.run_parameters import parse_alpide_param, parse_clusterer_param
from o2flow.its.frames import Readout
from o2flow.its.settings import readout_keys


def make_clusterer(
    backend: Backend,
    contents: Mapping[str, bytes],
    key_values: Mapping[str, str],
    uses_dictionary: bool = True,
    takes_clusters: bool = True,
) -> Clusterer:
    """`contents` are the objects that are present, by their binding in its-clusterer."""

    def stored(binding: str, parse: Callable[[bytes], Any]) -> Any:
        return parse(contents[binding]) if binding in contents else None

    settings = clusterer_settings(key_values, stored("parameters", parse_clusterer_param))
    shapes = stored("dictionary", parse_dictionary_shapes) if uses_dictionary or takes_clusters else NO_SHAPES
    readout = Readout(readout_keys(Keys(key_values)), stored("readout", parse_alpide_param) or {})
    return Clusterer(backend, settings, shapes, readout, uses_dictionary)
