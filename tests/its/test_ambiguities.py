import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.compute.headers import dtype_of
from o2flow.its.finding.track_finder import NO_SHARING, Sharing, resolve_ambiguities

CANDIDATE = dtype_of("its::Candidate")
UNDECIDED, REJECTED, ACCEPTED = range(3)
sharings = st.builds(Sharing, st.integers(0, 3), st.booleans())


def select(backend, scores, hits, sharing=NO_SHARING):
    candidates = np.zeros(len(scores), CANDIDATE)
    candidates["score"] = scores
    n_hits = hits.max(initial=0) + 1
    with backend.pool.level():
        statuses, is_free = backend.upload(candidates), backend.upload(np.ones(n_hits, np.int32))
        uploaded = {"all": statuses, "hits": backend.upload(hits.astype(np.int32))}
        resolve_ambiguities(backend, uploaded | {"n_layers": hits.shape[1]}, is_free, len(scores), sharing)
        return backend.download(statuses)["status"].tolist(), set(np.flatnonzero(backend.download(is_free) == 0))


def one_by_one(scores, hits, sharing):
    statuses, used, used_beyond_first = [REJECTED] * len(scores), set(), set()
    for index in np.argsort(scores, kind="stable")[::-1]:
        first, *others = hits[index][hits[index] >= 0]
        first_counts = first in (used_beyond_first if sharing.first_is_free else used)
        if first_counts + len(used.intersection(others)) <= sharing.max_shared:
            statuses[index] = ACCEPTED
            used |= {first, *others}
            used_beyond_first.update(others)
    return statuses, used


@settings(max_examples=80)
@given(st.integers(0, 2**32), st.integers(0, 2000), st.integers(1, 3000), st.integers(4, 12), sharings)
def test_the_resolution_equals_taking_the_best_first(backend, seed, count, hits_per_layer, layers, sharing):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-20, 20, count) + 0.5  # With many ties.
    hits = rng.integers(0, hits_per_layer, (count, layers)) * layers + np.arange(layers)
    hits[:, :-1][rng.random((count, layers - 1)) < 0.2] = -1
    assert select(backend, scores, hits, sharing) == one_by_one(scores, hits, sharing)


def test_a_chain_that_needs_a_round_for_each_link(backend):
    links = np.arange(600)
    statuses, _ = select(backend, -links, np.stack([links, links + 1], axis=1))
    assert statuses == [ACCEPTED, REJECTED] * 300
