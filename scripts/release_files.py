"""For check_release.py: the release writes each kind of file, and the installed o2flow must find all of it there.

Each check starts in a copy of the files of `write_samples`. What needs the tracker is compared with the installed
tracker's own results, since a later version may find other tracks.
"""

import contextlib
import dataclasses
import itertools
import json
import os
import re
import shutil
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import awkward as ak
import numpy as np
import uproot
from example_runner import run_shell

import o2flow
from o2flow.tracking import track_points

TRACKER = "o2flow-its-reco-workflow --clusters-from-upstream"
TRACKING = f"o2flow-its-cluster-reader-workflow | {TRACKER}"
# With the ITS's length of a timeframe, since a timeframe file keeps one timing for both.
DECODING = (
    "o2flow-tpc-reco-workflow --input-type compressed-clusters --output-type clusters"
    " --configKeyValues HBFUtils.nHBFPerTF=32"
)
CTF_READER = "o2flow-ctf-reader-workflow --ctf-input files.txt"
WRITERS = "o2flow-its-track-writer-workflow | o2flow-tpc-reco-workflow --input-type pass-through --output-type clusters"
TRACKS, TPC_CLUSTERS = "o2trac_its.root", "tpc-native-clusters.root"


@dataclasses.dataclass(frozen=True)
class Release:
    folder: Path

    @property
    def source(self) -> Path:
        return self.folder / "source"

    @property
    def version(self) -> str:
        return self.run("o2flow --version").split()[-1]

    def run(self, code: str) -> str:
        return run_shell(f'PATH="{self.folder}/bin:$PATH"\n{code}')

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """A function of this module, with the release's o2flow."""
        call = f"import json, sys, release_files as m; print(json.dumps(m.{function.__name__}(*{arguments!r})))"
        variables = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
        return json.loads(subprocess.check_output([self.folder / "bin/python", "-c", call], env=variables))


Check = Callable[[Release], None]
CHECKS: dict[Check, tuple[str, ...]] = {}


def opens(*kinds: str) -> Callable[[Check], Check]:
    """The kinds are the links and file names in the first column of files.md's table, or else that whole cell."""

    def register(check: Check) -> Check:
        CHECKS[check] = kinds
        return check

    return register


def kinds_of(page: str) -> set[str]:
    table = re.findall(r"^\| File \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)[0]
    cells = [row.split("|")[1].strip() for row in table.splitlines()]
    return {kind for cell in cells for kind in re.findall(r"(?:\[`?|`)([^`\]]+)[`\]]", cell) or [cell]}


def write_samples(release: Release, for_examples: Path, stored: Path) -> None:
    for_examples.mkdir()
    prepare = f"import check_docs, pathlib; check_docs.prepare(pathlib.Path('{for_examples}'))"
    release.run(f'cd "{release.source}/scripts"; python -c "{prepare}"')
    shutil.copytree(for_examples, stored, symlinks=True, ignore=shutil.ignore_patterns("run"))
    release.run(
        f"""cd {stored}
        o2flow-sim --timeframes 3 --events 10 --tpc-clusters 3000
        {TRACKING} | {DECODING} | o2flow-timeframe-writer-workflow |
        o2flow-its-qc-workflow --truth . --page none --run"""
    )


def run(check: Check, release: Release, stored: Path) -> str:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        shutil.copytree(stored, folder, symlinks=True, dirs_exist_ok=True)
        check(release)
    return f"{check.__name__}: opens {', '.join(CHECKS[check])}"


def plain(value: Any) -> Any:
    """As dicts, lists and numbers."""
    if dataclasses.is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name].tolist() for name in value.dtype.names}
    if isinstance(value, np.ndarray | np.generic | ak.Array):
        return value.tolist()
    return [plain(each) for each in value] if hasattr(value, "__iter__") and not isinstance(value, str) else value


def assert_kept(old: Any, new: Any, where: str = "the content") -> None:
    """All of `old` is in `new`, which may have further keys."""
    if isinstance(old, dict):
        for name, each in old.items():
            assert name in new, f"{where} has lost {name!r}"
            assert_kept(each, new[name], f"{where}[{name!r}]")
    elif isinstance(old, list):
        assert len(old) == len(new), f"{where} had {len(old)} items, and now has {len(new)}"
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_kept(*pair, f"{where}[{index}]")
    else:
        assert old == new or (old != old and new != new), f"{where} was {old!r}, and is now {new!r}"


def read_with(reader: str, *paths: str) -> dict[str, Any]:
    return {path: plain(getattr(o2flow, reader)(path)) for path in paths}


def assert_read_alike(release: Release, reader: str, *paths: str) -> None:
    old = release.call(read_with, reader, *paths)
    assert paths and all(old.values())
    for timeframe in itertools.chain(*old.values()) if reader == "read_tracks" and release.version == "0.2.0" else ():
        # 0.2.0 gave the seeding vertices as `vertices`, and worked these out from the nearest. No file stores them.
        timeframe["seeding_vertices"] = timeframe.pop("vertices")
        for track, name in itertools.product(timeframe["tracks"], ("vertex", "phi", "dca_xy", "dca_z")):
            del track[name]
    assert_kept(old, read_with(reader, *paths))


def content(path: str | Path) -> dict[str, Any]:
    """The branches and histograms of a ROOT file, as uproot alone reads them."""
    with uproot.open(path) as file:
        trees = file.values(filter_classname="TTree")
        found = {name: tree[name].array().tolist() for tree in trees for name in tree.keys()}  # noqa: SIM118
        histograms = file.items(filter_classname=["TH*", "TProfile"], cycle=False)
        found |= {name: histogram.values(flow=True).tolist() for name, histogram in histograms}
    assert any(found.values()), f"{path} is empty"
    return found


def outputs(pipe: str, *names: str) -> dict[str, Any]:
    """What the installed o2flow writes under these names."""
    for name in names:
        Path(name).unlink(missing_ok=True)
    run_shell(pipe)
    return {name: content(name) if name.endswith(".root") else Path(name).read_text() for name in names}


def files_in(folder: str) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def assert_refused_and_untouched(release: Release, command: str, folder: str) -> None:
    """The work of another version must not be mixed with new results."""
    before = files_in(folder)
    log = run_shell(f"if {command}; then exit 1; fi")
    assert f"version was {release.version}" in log, log
    assert files_in(folder) == before


@opens("full_system_test.xml", "checks.xml", "metrics.dat", "LOG_time", "report")
def system_test(release: Release) -> None:
    """o2flow reads only the XML. Of the others, a rerun must know them as its own, and keep their entries."""

    def entries() -> dict[str, Any]:
        lines = {name: Path("test", name).read_text().splitlines() for name in ("metrics.dat", "sim.log_time")}
        names = {name: dict.fromkeys(re.split("[, ]", line)[0] for line in each) for name, each in lines.items()}
        report = json.loads(Path("test/reco_ASYNC.json").read_text())
        return names | {"report": dict.fromkeys(report), "timeframes": report["timeframes"]}

    command = "mkdir -p test; cd test; BEAMTYPE=pp NEvents=20 NTIMEFRAMES=1 o2flow-full-system-test"
    release.run(command)
    old = entries()
    run_shell("o2flow-its-qc-workflow --infile test/its-qc.root --junit test/full_system_test.xml --outfile none --run")
    page = Path("its-qc.html").read_text()
    for name in ("full_system_test.xml", "checks.xml"):
        cases = [case.attrib["name"] for case in ElementTree.parse(f"test/{name}").iter("testcase")]
        assert cases and all(case in page for case in cases), cases
    run_shell(command)
    assert_kept(old, entries())


@opens("manifest.json", "task.json")
def farm(release: Release) -> None:
    command = f"o2flow-ctf-reader-workflow --onlyDet ITS | {TRACKER} | o2flow-farm files.txt -o out --workers 1 --merge"
    release.run(command)
    manifest = json.loads(Path("out/manifest.json").read_text())
    if release.version == o2flow.__version__:
        assert "2 finished already" in run_shell(command)
    else:
        assert_refused_and_untouched(release, command, "out")
    files = [f"out/{task['folder']}/{TRACKS}" for task in manifest["tasks"]]
    assert_read_alike(release, "read_tracks", *files, f"out/{TRACKS}")
    assert sum(ak.count(o2flow.read_tracks(file).tracks.pt) for file in files) == manifest["counts"]["tracks"] > 0


@opens("checkpoint")
def checkpoint(release: Release) -> None:
    journal, old = "o2flow-checkpoint/its-track-writer.journal.o2tf", content(TRACKS)
    release.run(
        f"""o2flow-its-cluster-reader-workflow --delay 100 | {TRACKER} --resume --report report.json --run &
        until [ "$(stat -c %s {journal} || echo 0)" -gt 1000 ]; do kill -0 $!; sleep 0.1; done
        kill $!; wait $! || [ $? = 143 ]"""
    )
    replay = f"o2flow-timeframe-reader-workflow --infile {journal} | o2flow-its-track-writer-workflow --run"
    written = json.loads(Path("report.json").read_text())["timeframes"]["written"]
    assert_kept({name: branch[:written] for name, branch in old.items()}, outputs(replay, TRACKS)[TRACKS])
    if release.version == o2flow.__version__:
        assert_kept({TRACKS: old}, outputs(f"{TRACKING} --resume --run", TRACKS))
    else:
        assert_refused_and_untouched(release, f"{TRACKING} --resume --run", "o2flow-checkpoint")


@opens("a saved workflow")
def saved_workflows(release: Release) -> None:
    """Each gives what its pipe gives when it is typed anew."""
    users = "examples/stiff_tracks.py --min-pt 0.5 --pipeline stiff-tracks:2 | examples/pt_spectrum.py"
    jobs = "--input-type its-clusters,compressed-clusters-ctf --output-type its-tracks,clusters --gpu-device cpu"
    pipes = {
        f"{TRACKING} --tracking-mode async --configKeyValues ITSCATrackerParam.maxChi2NDF=2 | {users} |"
        " o2flow-its-qc-workflow --page none": (TRACKS, "pt.csv", "its-qc.root"),
        f"{CTF_READER} | o2flow-gpu-reco-workflow {jobs} | {WRITERS}": (TRACKS, TPC_CLUSTERS),
        f"{DECODING} --max-tf 2": (TPC_CLUSTERS,),
    }
    versions = set()
    for pipe, names in pipes.items():
        release.run(f"{pipe} --dump-workflow > saved.json")
        versions.add(json.loads(Path("saved.json").read_text())["version"])
        assert_kept(outputs(f"{pipe} --run", *names), outputs("o2flow-dpl-run --run < saved.json", *names))
    assert release.version != "0.2.0" or versions == {2, 3}


@opens("timeframe files", ".o2tf")
def timeframe_files(release: Release) -> None:
    reader, old = "o2flow-timeframe-reader-workflow", {name: content(name) for name in (TRACKS, TPC_CLUSTERS)}
    assert_kept(old, outputs(f"{reader} | {WRITERS} --run", *old))

    inputs = "ITS/COMPCLUSTERS;ITS/PATTERNS;ITS/CLUSTERSROF;ITS/CLUSTERSMCTR/0;ITS/CLUSTERSMCTR/1;TPC/COMPCLUSTERS"
    decoder = f"{DECODING} --disable-root-input"
    expected = outputs(f"{TRACKING} --run", TRACKS) | {TPC_CLUSTERS: old[TPC_CLUSTERS]}
    assert_kept(expected, outputs(f"{reader} --dataspec '{inputs}' | {TRACKER} | {decoder} --run", *old))


@opens("timeframe files")
def set_aside_timeframe(release: Release) -> None:
    Path("crash.py").write_text(
        """import os
from o2flow.dpl import device, main

@device(inputs="its:ITS", outputs="out:USR/OUT")
def crash(its: dict, timing):
    return [1] if timing.tf_counter else os.kill(os.getpid(), 9)

main(crash)"""
    )
    release.run(
        "o2flow-its-cluster-reader-workflow | python crash.py |"
        " o2flow-timeframe-writer-workflow --dataspec USR/OUT --max-restarts 2 --run"
    )
    expected = outputs(f"o2flow-its-cluster-reader-workflow --max-tf 1 | {TRACKER} --run", TRACKS)
    assert_kept(
        expected, outputs(f"o2flow-timeframe-reader-workflow --infile set-aside_*.o2tf | {TRACKER} --run", TRACKS)
    )


@opens("the messages that users' devices get")
def messages(release: Release) -> None:
    """Each keeps its name, its fields and their types. Those that the tracker has no say in keep their values."""
    Path("spy.py").write_text(
        """import hashlib, json, pathlib
from o2flow.dpl import device, main

def layout(dtype):
    return {name: layout(dtype[name]) for name in dtype.names} if dtype.names else [dtype.base.str, dtype.shape]

@device(inputs="its:ITS;tpc:TPC")
def spy(its: dict, tpc: dict):
    seen = {name: {"layout": layout(array.dtype), "row": array.shape[1:]} for name, array in (its | tpc).items()}
    for name, array in (its | tpc).items():
        if "CLUSTER" in name or "PATTERNS" in name:
            seen[name]["values"] = hashlib.sha256(array.tobytes()).hexdigest()
    pathlib.Path("seen.json").write_text(json.dumps(seen))

main(spy)"""
    )
    release.run(pipe := f"{TRACKING} | {DECODING} | python spy.py --run")
    old = json.loads(Path("seen.json").read_text())
    assert "ITS/TRACKS/0" in old
    assert_kept(old, json.loads(outputs(pipe, "seen.json")["seen.json"]))


@opens("CTF files", "CTFDATA")
def ctf(release: Release) -> None:
    for reader in ("read_its_clusters", "read_tpc_compressed"):
        assert_read_alike(release, reader, "o2_ctf_run1.root")
    record = "o2flow-timeframe-writer-workflow --dataspec 'ITS/CTFDATA;TPC/CTFDATA' --run --outfile"
    release.run(f"{CTF_READER} | {record} old.o2tf")
    run_shell(
        f"""o2flow-timeframe-reader-workflow --infile old.o2tf | {record} replayed.o2tf
        {CTF_READER} | {record} new.o2tf"""
    )
    assert encoded_timeframes("replayed.o2tf") == encoded_timeframes("new.o2tf") != []


def encoded_timeframes(name: str) -> list[object]:
    """As the entropy decoders take them, whatever the version of their messages."""
    # The release imports this module too, and has none of these.
    from o2flow.ctf.encoded import description_of, from_messages
    from o2flow.ctf.its import ITS
    from o2flow.ctf.tpc import TPC
    from o2flow.io.timeframe_file import TimeframeFile
    from o2flow.messages.data_type import DataType

    found: list[object] = []
    with TimeframeFile(Path(name)) as file:
        for timeframe in map(file.read, range(len(file))):
            for layout in (ITS, TPC):
                words, described = (timeframe.arrays[DataType.parse(f"{layout.detector}/CTFDATA/{n}")] for n in (0, 1))
                share = from_messages(layout, described, words)
                found.append((timeframe.timing, words.tobytes(), description_of(share).tobytes()))
    return found


@opens("o2clus_its.root", "o2trac_its.root", "truth.npz")
def its_files(release: Release) -> None:
    assert_read_alike(release, "read_its_clusters", "o2clus_its.root")
    assert_read_alike(release, "read_tracks", TRACKS)
    assert run_shell(score := f"o2flow-its-score . {TRACKS}") == release.run(score)


@opens("tpc-native-clusters.root", "tpc-true-clusters.root", "tpc-compclusters.root", ".npz", ".flat")
def tpc_files(release: Release) -> None:
    encode = "o2flow-tpc-reco-workflow --input-type clusters --output-type compressed-clusters --max-tf 1 --run"
    release.run(f"for kind in npz flat; do {encode} --infile tpc-true-clusters.root --outfile one.$kind; done")
    assert_read_alike(release, "read_tpc_clusters", TPC_CLUSTERS, "tpc-true-clusters.root")
    assert_read_alike(release, "read_tpc_compressed", "tpc-compclusters.root", "one.npz", "one.flat")
    assert_kept({TPC_CLUSTERS: content(TPC_CLUSTERS)}, outputs(f"{DECODING} --run", TPC_CLUSTERS))


def located() -> Any:
    return plain(o2flow.TpcLocator("barrel/ccdb").locate(next(o2flow.read_tpc_clusters("barrel"))))


@opens("tpctracks.root", "the TPC's drift", "the TPC's shifts")
def tpc_tracks(release: Release) -> None:
    release.run("o2flow-sim --tpc --events 3 --tpc-drift-velocity 2.5 --tpc-distortions 2 --output-dir barrel")
    old, new = release.call(located), located()
    assert all(np.allclose(old[axis], new[axis], rtol=0, atol=0.01) for axis in "xyz")
    for layout in "columns", "o2":
        release.run(f"o2flow reco barrel --write tpc-tracks --root-layout {layout} --output-dir {layout}")
        assert_read_alike(release, "read_tpc_tracks", f"{layout}/tpctracks.root")


@opens("o2_its_irframe.root", "tpctriggers.root")
def o2_layout(release: Release) -> None:
    """With the other files that have O2's classes."""
    encode = "o2flow-tpc-reco-workflow --input-type clusters --output-type compressed-clusters"
    release.run(
        f"""{TRACKING} | {DECODING} --root-layout o2 --run
        {encode} --outfile encoded.root --root-layout o2 --run"""
    )
    assert_read_alike(release, "read_tracks", TRACKS)
    assert_read_alike(release, "read_tpc_clusters", TPC_CLUSTERS)
    assert_read_alike(release, "read_tpc_compressed", "encoded.root")
    select = f"{CTF_READER} --onlyDet TPC --ir-frames-files o2_its_irframe.root --skip-skimmed-out-tf --run"
    assert "Timeframes: 2 read" in run_shell(f"{encode} --trigger-infile tpctriggers.root --run; {select}")


@opens("o2_primary_vertex.root", "o2_secondary_vertex.root", "AO2D.root")
def vertex_files(release: Release) -> None:
    release.run("o2flow-primary-vertexing-workflow | o2flow-secondary-vertexing-workflow --run")
    release.run("o2flow-aod-producer-workflow --run")
    assert_read_alike(release, "read_vertices", "o2_primary_vertex.root")
    assert_read_alike(release, "read_v0s", "o2_secondary_vertex.root")
    assert_read_alike(release, "read_aod", "AO2D.root")
    run_shell("o2flow-aod-producer-workflow --run")


@opens("its-qc.root")
def qc_histograms(release: Release) -> None:
    renewed = outputs("o2flow-its-qc-workflow --infile its-qc.root --outfile new.root --page none --run", "new.root")
    for name, values in content("its-qc.root").items():  # a curve is computed anew from the counts
        np.testing.assert_allclose(renewed["new.root"][name], values, rtol=1e-9, err_msg=name)


@opens(
    "GLO/Config/GRPMagField/snapshot.root",
    "ITS/Config/Geometry/snapshot.root",
    "ITS/Calib/ClusterDictionary/snapshot.root",
    "GLO/Calib/MeanVertex/snapshot.root",
)
def snapshots(release: Release) -> None:
    from o2flow.devices.its.conditions import ConditionsReader

    vertex = {"x": 0.01, "y": -0.02, "z": 0.5, "sigma_x": 0.003, "sigma_y": 0.004, "sigma_z": 6.0}
    with uproot.recreate("ccdb/GLO/Calib/MeanVertex/snapshot.root") as file:  # users write this one themselves
        file["o2flow_format"] = "mean-vertex 1"
        file.mktree("ccdb_object", dict.fromkeys(vertex, "f8")).extend({name: [each] for name, each in vertex.items()})
    old = {
        "bz": content("ccdb/GLO/Config/GRPMagField/snapshot.root")["bz"][0],
        "chips": content("ccdb/ITS/Config/Geometry/snapshot.root"),
        "dictionary": content("ccdb/ITS/Calib/ClusterDictionary/snapshot.root"),
        "mean_vertex": vertex,
    }
    assert_kept(old, plain(ConditionsReader("file://ccdb").at()))


@opens("cache of conditions")
def conditions_cache(release: Release) -> None:
    from o2flow.ops.system_test.conditions_server import serving_conditions

    pipe = f"{TRACKING} --configKeyValues HBFUtils.startTime=1700000000000 --run"
    expected = outputs(pipe, TRACKS)
    with serving_conditions(Path("ccdb")) as url:
        release.run(f"export ALICEO2_CCDB_LOCALCACHE=cache; {pipe} --condition-backend {url} --outfile old.root")
    shutil.rmtree("ccdb")
    assert_kept(expected, outputs(f"{pipe} --condition-backend file://cache", TRACKS))


@opens("detector", "material map")
def detectors(release: Release) -> None:
    from o2flow.configs.loader import load_detector

    folder = shutil.copytree(release.source / "configs/detectors", Path("mine"))
    for name in ("its2", "its3", "alice3"):
        old = tomllib.loads((path := folder / f"{name}.toml").read_text(encoding="utf-8"))
        assert_kept({key: old[key] for key in ("bz", "layers")}, plain(load_detector(path)), path.name)

    def chi2(material_map: str) -> list[float]:
        Path("mapped.toml").write_text(f'material_map = "{material_map}"\n{(folder / "its3.toml").read_text()}')
        keys = {"ITSCATrackerParam.corrType": "map"}
        return track_points(*coordinates, frame=frames, detector="mapped.toml", keys=keys).tracks["chi2"].tolist()

    release.run("o2flow-sim --detector its3 --output-dir barrel --events 5")
    coordinates, frames = read_points()
    with np.load(stored := "mine/its2_material.npz") as file:
        arrays = {name: file[name] for name in ("r_edges", "z_edges", "phi_edges", "inv_x0", "density")}
    np.savez("same.npz", **arrays)
    np.savez("thicker.npz", **arrays | {"inv_x0": 2 * arrays["inv_x0"]})
    assert chi2("same.npz") == chi2(stored) != chi2("thicker.npz")


def read_points() -> tuple[list[Any], Any]:
    points = np.genfromtxt("barrel/points.csv", delimiter=",", names=True)
    return [points[axis] for axis in "xyz"], points["frame"]


@opens("tables of points, tracks and vertices")
def tables(release: Release) -> None:
    track = "o2flow-track-points barrel/points.csv --detector alice3"
    release.run(
        f"""o2flow-sim --detector alice3 --output-dir barrel --events 5
        {track} -o tracks.csv --vertices vertices.parquet; {track} -o tracks.parquet --vertices vertices.csv"""
    )
    score = """o2flow-its-score barrel tracks.csv --vertices vertices.parquet
        o2flow-its-score barrel tracks.parquet --vertices vertices.csv"""
    assert run_shell(score) == release.run(score)
    run_shell(f"{track} -o tracks.csv")
    coordinates, frames = read_points()
    expected = track_points(*coordinates, frame=frames, detector="alice3").point_indices[:, 0].tolist()
    assert expected and np.genfromtxt("tracks.csv", delimiter=",", names=True)["point0"].tolist() == expected


@opens("provenance record", "metrics")
def provenance(release: Release) -> None:
    monitored = f"{DECODING} --resources-monitoring 1 --run"
    release.run(monitored)
    old = json.loads(Path("performanceMetrics.json").read_text())["devices"]
    for name in (TRACKS, "truth.npz", "timeframes.o2tf"):
        assert_kept(
            json.loads(release.run(f"o2flow provenance {name}")), json.loads(run_shell(f"o2flow provenance {name}"))
        )
    run_shell(monitored)
    new = json.loads(Path("performanceMetrics.json").read_text())["devices"]
    assert old and all(set(series) <= set(new[name]) for name, series in old.items())


@opens("LOG_done")
def finished_task(release: Release) -> None:
    task = "o2flow-taskwrapper --skip-done --input files.txt task.log true"
    release.run(task)
    assert "Skipping task" in run_shell(task)
    Path("files.txt").write_text("another input")
    assert "Skipping task" not in run_shell(task)


@opens("proxy keys")
def proxy_keys(release: Release) -> None:
    def proxy(kind: str, own: str, peer: str) -> str:
        channel = "--channel-config type=pair,address=ipc://$PWD/link"
        return f"o2flow-dpl-{kind}-proxy {channel} --curve-secret-key {own}.key_secret --curve-peer-key {peer}.key"

    release.run("o2flow-proxy-keys sender; o2flow-proxy-keys receiver")
    link = f"""o2flow-timeframe-reader-workflow | {proxy("output", "sender", "receiver")} --run &
        {proxy("raw", "receiver", "sender")} | o2flow-its-track-writer-workflow --run"""
    assert_kept({TRACKS: content(TRACKS)}, outputs(link, TRACKS))
