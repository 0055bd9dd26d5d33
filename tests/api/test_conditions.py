"""The Python calls take the conditions of the data's own time."""

import pytest
from ccdb_server import CcdbServer
from ctf_files import write_dictionary
from ctf_inputs import dictionaries, its_clusters, older_timeframe, tpc_timeframe

import o2flow
from o2flow.ctf.file_writer import write_ctf
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.track.field_object import FIELD_PATH

THEN = 1_700_000_000_000


def test_a_cluster_file_needs_a_time_for_a_server_and_then_gets_its_own_field(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, bz in (("today", -5), ("then", 2)):
        write_sample(tmp_path / name, SimulationOptions(events=5, bz=bz))
    with CcdbServer() as server:
        for file in (tmp_path / "today/ccdb").rglob("snapshot.root"):
            server.upload(str(file.parent.relative_to(tmp_path / "today/ccdb")), file.read_bytes())
        server.upload(
            FIELD_PATH, (tmp_path / "then/ccdb" / FIELD_PATH / "snapshot.root").read_bytes(), THEN, THEN + 999
        )
        tracker = o2flow.ItsTracker(server.url.replace("//", "//me:s3cret@"))

        with pytest.raises(o2flow.UserError, match=f"the data has no time, and {server.url}/.* start_time"):
            tracker.track(next(o2flow.read_its_clusters(tmp_path / "then/o2clus_its.root")))
        assert tracker.track(next(o2flow.read_its_clusters(tmp_path / "then/o2clus_its.root", start_time=THEN))).bz == 2


def test_an_older_ctf_takes_its_dictionary_from_a_file_or_the_conditions(tmp_path):
    write_ctf(ctf := tmp_path / "ctf.root", [older_timeframe(1)])
    write_dictionary(tmp_path / "dictionary.root", dictionaries())
    for layout, dictionary in dictionaries():
        (folder := tmp_path / "ccdb" / layout.detector / "Calib/CTFDictionaryTree").mkdir(parents=True)
        write_dictionary(folder / "snapshot.root", [(layout, dictionary)], "ccdb_object")
    for where in ({"ctf_dict": tmp_path / "dictionary.root"}, {"conditions": tmp_path / "ccdb"}):
        assert next(o2flow.read_its_clusters(ctf, **where)).chip.tolist() == its_clusters().compact["chip"].tolist()
        expected = tpc_timeframe().compressed.members()["qMaxU"]
        assert next(o2flow.read_tpc_compressed(ctf, **where))["qMaxU"].tolist() == expected.tolist()
    with pytest.raises(o2flow.UserError, match="needs the external dictionary"):
        next(o2flow.read_its_clusters(ctf, conditions=tmp_path))
