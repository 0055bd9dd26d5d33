import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.its.track_finder import select_candidates

CANDIDATE = np.dtype([("score", "f4"), ("standing", "i4")])
UNDECIDED, REJECTED, ACCEPTED = range(3)


def select(backend, scores, hits):
    candidates = np.zeros(len(scores), CANDIDATE)
    candidates["score"] = scores
    n_hits = hits.max(initial=0) + 1
    with backend.pool.level():
        standings, is_free = backend.upload(candidates), backend.upload(np.ones(n_hits, np.int32))
        auction = (standings, backend.upload(hits.astype(np.int32)), backend.zeros(n_hits, np.uint64), is_free)
        select_candidates(backend, auction, len(scores), hits.shape[1])
        return backend.download(standings)["standing"].tolist(), set(np.flatnonzero(backend.download(is_free) == 0))


def one_by_one(scores, hits):
    standings, used = [REJECTED] * len(scores), set()
    for index in np.argsort(scores, kind="stable")[::-1]:
        own = set(hits[index]) - {-1}
        if not own & used:
            standings[index] = ACCEPTED
            used |= own
    return standings, used


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(0, 2000), st.integers(1, 3000), st.integers(4, 12))
def test_the_auction_equals_taking_the_best_first(backend, seed, count, hits_per_layer, layers):
    rng = np.random.default_rng(seed)
    scores = rng.integers(-20, 20, count) + 0.5  # With many ties.
    hits = rng.integers(0, hits_per_layer, (count, layers)) * layers + np.arange(layers)
    hits[:, 1:][rng.random((count, layers - 1)) < 0.2] = -1
    assert select(backend, scores, hits) == one_by_one(scores, hits)


def test_a_chain_that_needs_a_round_for_each_link(backend):
    links = np.arange(600)
    standings, _ = select(backend, -links, np.stack([links, links + 1], axis=1))
    assert standings == [ACCEPTED, REJECTED] * 300
