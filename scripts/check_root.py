"""Has ROOT itself read every kind of ROOT file that o2flow writes, in both layouts, and join them with hadd.

PREFIX is an environment with ROOT, as from `micromamba create -p PREFIX -c conda-forge root_base`. ROOT compiles O2's
classes from the streamers of O2's own files, which lie in FOLDER/reference. It must read each value without a warning.
"""

import contextlib
import itertools
import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import check_root_values as meant
import click
import numpy as np
import uproot
from check_root_programs import Columns, Content, Root
from example_runner import run_shell
from release_files import assert_kept, plain

import o2flow
from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.aod.writer import AodWriter, merge_aods
from o2flow.barrel.files.primary_vertex_file import PrimaryVertexFile, PrimaryVertexWriter
from o2flow.barrel.files.secondary_vertex_file import V0File, V0Writer
from o2flow.io.provenance import Provenance
from o2flow.io.root.writer import Compression, Lists, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.io.timeframe_file import TimeframeFile
from o2flow.its.files.cluster_file import ClusterWriter as ItsClusterWriter
from o2flow.its.files.ir_frame_file import IrFrameWriter
from o2flow.its.files.track_file import TrackWriter
from o2flow.messages.headers import Timing
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.tpc.clusters import NativeClusters, record_of
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.files.cluster_file import ClusterFile, ClusterWriter
from o2flow.tpc.files.compressed_file import CompressedTreeWriter
from o2flow.tpc.files.track_file import TrackWriter as TpcTrackWriter
from o2flow.tpc.files.trigger_file import TriggerWriter
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.triggers import TRIGGER

LAYOUTS = ("columns", "o2")
TRACKS, CLUSTERS, IR_FRAMES, QC = "o2trac_its.root", "o2clus_its.root", "o2_its_irframe.root", "its-qc.root"
NATIVE, COMPRESSED, TRIGGERS, CTF = "tpc-native-clusters.root", "tpc-compclusters.root", "tpctriggers.root", "ctf.root"
TPC_TRACKS, LABELLED = "tpc/tpctracks.root", f"tpc/{NATIVE}"  # of a pipe of their own
PRIMARY, SECONDARY, AOD = "o2_primary_vertex.root", "o2_secondary_vertex.root", "AO2D.root"
# Each file's tree, and its values in the two layouts.
OUTPUTS: dict[str, tuple[str, meant.Rule | None, meant.Rule]] = {
    TRACKS: ("o2sim", meant.track_columns, meant.track_classes),
    PRIMARY: ("o2sim", meant.primary_columns, meant.primary_classes),
    SECONDARY: ("o2sim", meant.v0_columns, meant.v0_classes),
    CLUSTERS: ("o2sim", meant.cluster_columns, meant.cluster_classes),
    IR_FRAMES: ("o2sim", None, meant.ir_frames),
    NATIVE: ("tpcrec", meant.native_columns, meant.native_classes),
    LABELLED: ("tpcrec", meant.native_columns, meant.native_classes),
    TPC_TRACKS: ("tpcrec", meant.tpc_track_columns, meant.tpc_track_classes),
    TRIGGERS: ("triggers", None, meant.triggers),
    COMPRESSED: ("tpcrec", meant.compressed_columns, meant.compressed_classes),
    CTF: ("ctf", meant.ctf, meant.ctf),
}
BY_O2 = {
    TRACKS: "o2-files/o2trac_its.root",
    CLUSTERS: "its/smoke/o2clus_its.root",
    COMPRESSED: "tpc/root-file/tpc-compclusters.root",
    CTF: "ctf/smoke.root",
    NATIVE: "o2-files/tpc-native-clusters.root",
    "noise": "ccdb-extra/ITS/Calib/NoiseMap/snapshot.root",
    "dead chips": "ccdb-extra/ITS/Calib/TimeDeadMap/snapshot.root",
    "dictionary": "ccdb/ITS/Calib/ClusterDictionary/snapshot.root",
}
JOINED_WITH_O2 = (TRACKS, CLUSTERS, COMPRESSED, CTF)  # O2's sample of TPC clusters has one branch for all sectors
READ_BY_O2FLOW: dict[str, Callable[[Path], Any]] = {
    TRACKS: lambda path: o2flow.read_tracks(path).tracks[["charge", "frame", "chi2", "clusters"]],
    PRIMARY: lambda path: entries_of(PrimaryVertexFile(path)),
    SECONDARY: lambda path: entries_of(V0File(path)),
    CLUSTERS: lambda path: [(each.chip, each.row, each.column) for each in o2flow.read_its_clusters(path)],
    NATIVE: lambda path: [vars(each) | {"timing": 0} for each in o2flow.read_tpc_clusters(path)],
    TPC_TRACKS: o2flow.read_tpc_tracks,
    COMPRESSED: o2flow.read_tpc_compressed,
    CTF: o2flow.read_tpc_compressed,
}

SAMPLE = {"timeframes": 2, "events": 10, "late_clusters": 0.1, "hot_pixels": 3, "dead_chips": 0.01}
TRACKER = "o2flow-its-reco-workflow --condition-backend file://$SAMPLE/ccdb --tracking-mode async"
TPC = "o2flow-tpc-reco-workflow --input-type"
VERTEXING = "o2flow-primary-vertexing-workflow | o2flow-secondary-vertexing-workflow | o2flow-aod-producer-workflow"
PIPES = f"""
    {TRACKER} --input-dir $INPUT --configKeyValues 'ITSCATrackerParam.deltaRof=1;HBFUtils.nHBFPerTF=32' |
    {VERTEXING} --aod-timeframe-id 1001 | o2flow-itsmft-entropy-encoder-workflow |
    {TPC} clusters --infile $INPUT/tpc-true-clusters.root --trigger-infile {TRIGGERS} \\
        --output-type compressed-clusters,encoded-clusters |
    o2flow-ctf-writer-workflow --min-file-size 100000000 | o2flow-its-qc-workflow --page none |
    o2flow-timeframe-writer-workflow $RUN
    mv o2_ctf_run*.root {CTF}
    o2flow-ctf-reader-workflow --ctf-input {CTF} --onlyDet TPC |
    {TPC} compressed-clusters-ctf --output-type clusters $RUN
    o2flow-its-cluster-reader-workflow | {TRACKER} --clusters-from-upstream --root-layout $LAYOUT |
    o2flow-farm {CLUSTERS} $SAMPLE/{CLUSTERS} --workers 1 --merge
    cd tpc
    {TPC} clusters --input-dir $INPUT --output-type tracks --condition-backend file://$SAMPLE/../barrel/ccdb |
    {TPC} pass-through --output-type clusters | o2flow-timeframe-writer-workflow $RUN
"""
BRANCH_MEMBERS = """fTitle fClassName fParentName fClonesName fCheckSum fClassVersion fID fType fStreamerType
    fSplitLevel"""
LARGE_BYTES = 5 * 10**9


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise click.ClickException(complaint)


def compare(found: Columns, expected: meant.Values, where: object, is_complete: bool = True) -> None:
    for name, value in expected.items():
        column = found.get(name, np.zeros(0))  # an empty vector shows no members
        if isinstance(value, bytes):
            column, value = column.view(np.uint8), np.frombuffer(value, np.uint8)
        value = np.ravel(value)
        if not np.array_equal(column, value, equal_nan=value.dtype.kind == "f"):
            with np.printoptions(threshold=20):
                raise click.ClickException(f"in {where}, ROOT reads {name} as {column!r}, and not as {value!r}")
    # Counters show in the lengths of their columns.
    others = [name for name in found.keys() - expected if len(found[name]) and name[0] != "n" and "@" not in name]
    require(not (is_complete and others), f"nothing says what {others} of {where} should hold")


def compare_entries(found: list[Columns], expected: list[Any], where: object, is_complete: bool = True) -> None:
    require(len(found) == len(expected), f"ROOT finds {len(found)} entries in {where}, and not {len(expected)}")
    for entry, pair in enumerate(zip(found, expected, strict=True)):
        compare(*pair, f"entry {entry} of {where}", is_complete)


def entries_of(file: PrimaryVertexFile | V0File) -> list[list[bytes]]:
    with file:
        return [[np.asarray(each).tobytes() for each in vars(file.read(n)).values()][:6] for n in range(len(file))]


def rules_of(layout: str) -> Iterator[tuple[str, str, meant.Rule]]:
    for name, (tree, *rules) in OUTPUTS.items():
        if rule := rules[LAYOUTS.index(layout)]:
            yield name, tree, rule


def write_outputs(root: Root) -> None:
    """The inputs are joined by hadd, so that an empty timeframe lies between the others."""
    options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in SAMPLE.items())
    run_shell(
        f"""o2flow-sim --output-dir sample --digits --ctf --tpc-clusters 3000 {options}
        o2flow-sim --output-dir void --digits --tpc-clusters 0 --events 0 --noise 0
        o2flow reco sample --output-dir mc --write aod --condition-backend file://sample/ccdb
        o2flow-sim --output-dir barrel --tpc --events 2
        o2flow-sim --output-dir void/barrel --tpc --events 0 --noise 0
        mkdir -p input joined/{{columns,o2}}/tpc {{columns,o2}}/{{tpc,empty/tpc}}"""
    )
    for name in "itsdigits.root", "tpc-true-clusters.root":
        root.hadd(Path("input", name), *(Path(folder, name) for folder in ("sample", "void", "sample")))
    root.hadd(Path("input", NATIVE), *(Path(folder, NATIVE) for folder in ("barrel", "void/barrel", "barrel")))
    with TriggerWriter(Path("input", TRIGGERS)) as writer:
        for count in 2, 1, 0, 3, 0:
            writer.write(np.array([([0x9000 + n, 0xA123] + [0] * 6, 7 * n) for n in range(count)], TRIGGER))
    for layout in LAYOUTS:
        variables = f"SAMPLE=$PWD/sample INPUT=$PWD/input LAYOUT={layout} RUN='--root-layout {layout} --run'"
        run_shell(f"{variables}; cd {layout}{PIPES}")
        write_empty_files(Path(layout, "empty"), RootLayout(layout))


def write_empty_files(folder: Path, layout: RootLayout) -> None:
    """As the writers leave them when they get no timeframe. No CTF is written then."""
    TrackWriter(folder / TRACKS, root_layout=layout).close()
    PrimaryVertexWriter(folder / PRIMARY, root_layout=layout).close()
    V0Writer(folder / SECONDARY, root_layout=layout).close()
    AodWriter(folder / AOD).close()
    ItsClusterWriter(folder / CLUSTERS, root_layout=layout).close()
    ClusterWriter(folder / NATIVE, layout=layout).close()
    ClusterWriter(folder / LABELLED, layout=layout).close()
    TpcTrackWriter(folder / TPC_TRACKS, layout=layout).close()
    CompressedTreeWriter(folder / COMPRESSED, layout=layout).close()
    IrFrameWriter(folder / IR_FRAMES).close()
    TriggerWriter(folder / TRIGGERS).close()


def recorded(folder: Path) -> list[tuple[Timing, meant.Messages]]:
    with TimeframeFile(folder / "timeframes.o2tf") as recording:
        return [
            (each.timing, {str(name): array for name, array in each.arrays.items()})
            for each in map(recording.read, range(len(recording)))
        ]


def check_outputs(files: dict[Path, Content], layout: str) -> None:
    has_tracks = [len(messages["TPC/TRACKS/0"]) > 0 for _, messages in recorded(Path(layout, "tpc"))]
    require(has_tracks == [True, False, True], f"which timeframes have TPC tracks is {has_tracks}")
    timeframes = recorded(Path(layout))
    tracks = [len(messages["ITS/TRACKS/0"]) for _, messages in timeframes]
    require(list(map(bool, tracks)) == [True, True, False, True, True], f"the timeframes have {tracks} tracks")
    for name, tree, rule in rules_of(layout):
        path = Path(layout, name)
        compare_entries(files[path][tree], list(itertools.starmap(rule, recorded(path.parent))), path)
        if name != CTF:
            compare_entries(files[path := Path(layout, "empty", name)][tree], [], path)
    merged = {path for path in files if path.parent == Path(layout, "farm")}
    require(Path(layout, "farm", TRACKS) in merged, "the farm has merged no tracks")
    tasks = json.loads(Path(layout, "farm/manifest.json").read_text())["tasks"]
    for path in merged:
        parts = [files[path.parent / task["folder"] / path.name]["o2sim"] for task in tasks]
        compare_entries(files[path]["o2sim"], list(itertools.chain(*parts)), path)
    (pt,) = files[Path(layout, QC)]["pt"]
    require(pt["fArray"].sum() == sum(tracks), f"the QC counts {pt['fArray'].sum()} of {sum(tracks)} tracks")
    click.echo(f"{layout}: right are the values of {', '.join(name for name, *_ in rules_of(layout))} and the farm")


def check_sample(files: dict[Path, Content]) -> None:
    sample = simulate(SimulationOptions(digits=True, **SAMPLE))
    digits = list(map(meant.simulated_digits, sample.timeframes))
    compare_entries(files[Path("sample/itsdigits.root")]["o2sim"], digits, "the digits", is_complete=False)
    for path, values in (conditions := meant.simulated_conditions(sample)).items():
        entries = files[Path("sample/ccdb", path, "snapshot.root")]["ccdb_object"]
        columns = {name: np.concatenate([entry[name] for entry in entries]) for name in entries[0]}
        compare(columns, values, path, is_complete=False)
    click.echo(f"Right are the simulator's digits, and its {len(conditions)} conditions objects")


def check_against_uproot(files: dict[Path, Content]) -> None:
    """Plain branches, histograms and texts."""
    for path, content in files.items():
        with uproot.open(path) as file:
            keys = file.keys(cycle=False, filter_classname=lambda name: name != "TDirectory")
            require(set(keys) == set(content), f"ROOT finds {list(content)} in {path}, and uproot {keys}")
            for key, tree in file.items(cycle=False, filter_classname="TTree") if path.name != AOD else ():
                columns = {each.name: each.array(library="np") for each in tree.branches if each.classname == "TBranch"}
                entries = [{name: each[entry] for name, each in columns.items()} for entry in range(tree.num_entries)]
                compare_entries(content[key], entries, path, is_complete=False)
            for key, text in file.items(cycle=False, filter_classname="TObjString"):
                compare_entries(content[key], [{"fString": text.encode()}], path)
            for key, histogram in file.items(cycle=False, filter_classname=["TH*", "TProfile"]):
                (bins,) = histogram.base(uproot.models.TArray.Model_TArray)
                values = {"fArray": bins, "fEntries": histogram.member("fEntries")}
                values |= {f"fXaxis.{name}": histogram.axis(0).member(name) for name in ("fNbins", "fXmin", "fXmax")}
                compare_entries(content[key], [values], f"{key} of {path}", is_complete=False)
    click.echo(f"ROOT and uproot agree on the plain branches, histograms and texts of {len(files)} files")


def check_aod(root: Root, files: dict[Path, Content]) -> None:
    """The tests hold the tables to their rows. Here ROOT must read the same as o2flow, in both of its ways."""
    paths = [Path(folder, AOD) for folder in ("mc", "o2", "o2/empty")]
    merge_aods([paths[0]] * 2, merged := Path("joined", AOD), Provenance())
    joined = root.hadd(Path("joined", f"hadd-{AOD}"), *paths[:2])
    files, rows = files | root.read([merged, joined]), Counter[str]()
    for path in *paths, merged, joined:
        with AodFile(path) as file:
            compare_entries(
                files[path]["metaData"], [{key: text.encode() for key, text in file.meta_data.items()}], path
            )
            for frame in file.frames:
                for table, tree in file.tables(frame).items():
                    columns = file.read(frame, table)
                    bulk = {f"{name}@bulk": each.byteswap().tobytes() for name, each in columns.items()}
                    (found,) = files[path][f"{frame}/{tree}"] or [{}]
                    compare(found, columns | bulk, f"{frame}/{tree} of {path}")
                    rows[table] += len(next(iter(columns.values())))
    require(all(rows[name] for name in ("O2track_iu", "O2v0", "O2mcparticle")), f"the tables have only {rows}")
    trees = [{key for key in files[path] if "/" in key} for path in (*paths[:2], joined)]
    require(trees[0] | trees[1] == trees[2], "hadd has lost a tree of AO2D")
    click.echo(f"Right are {len(rows)} tables of AO2D, by entry and in bulk, also after the farm's merge and hadd")


def streamers_of(paths: Iterable[Path]) -> dict[tuple[str, int], Any]:
    found = {}
    for path in paths:
        with uproot.open(path) as file:
            for name, versions in file.file.streamers.items():
                for version, streamer in versions.items():
                    members = ("fName", "fType", "fTypeName", "fArrayLength")
                    elements = [[each.classname, *map(each.member, members)] for each in streamer.elements]
                    found[name.replace(" >", ">"), version] = streamer.member("fCheckSum"), elements
    return found


def branches_of(path: Path, tree: str) -> dict[str, Any]:
    def described(branch: Any) -> dict[str, Any]:
        members = {name: branch.member(name, none_if_missing=True) for name in BRANCH_MEMBERS.split()}
        leaves = [(leaf.classname, *map(leaf.member, ("fName", "fTitle", "fLen"))) for leaf in branch.member("fLeaves")]
        return members | {"leaves": leaves, "branches": [each.name for each in branch.branches]}

    with uproot.open(path) as file:
        return {name: described(branch) for name, branch in file[tree].iteritems()}


def check_structure(ours: Iterable[Path], by_o2: dict[str, Path]) -> None:
    theirs, shared = streamers_of(by_o2.values()), set()
    for path in ours:
        own = streamers_of([path])
        assert_kept({key: theirs[key] for key in own.keys() & theirs}, own, f"the streamers of {path}")
        shared |= own.keys() & theirs
    for name in JOINED_WITH_O2:
        path, tree = Path("o2", name), OUTPUTS[name][0]
        classes = {key: each for key, each in streamers_of([by_o2[name]]).items() if key[0].startswith("o2::")}
        assert_kept(classes, streamers_of([path]), f"the streamers of {path}")
        assert_kept(branches_of(by_o2[name], tree), branches_of(path, tree), f"the branches of {path}")
    click.echo(f"Equal to O2's are {len(shared)} streamers, and the branches of {', '.join(JOINED_WITH_O2)}")


def check_hadd(root: Root, files: dict[Path, Content], by_o2: dict[str, Path]) -> None:
    joins: dict[Path, tuple[str, list[Path]]] = {}
    for layout in LAYOUTS:
        for name, *_ in rules_of(layout):
            parts = [Path(layout, name), Path(layout, "empty", name), Path(layout, name)]
            joins[Path("joined", layout, name)] = name, [part for part in parts if part in files]
    for name in by_o2.keys() & JOINED_WITH_O2:
        joins[Path("joined", f"after-o2-{name}")] = name, [by_o2[name], Path("o2", name)]
        if name != TRACKS:  # hadd wants the first file's branches in all others, and our tracks have more
            joins[Path("joined", f"before-o2-{name}")] = name, [Path("o2", name), by_o2[name]]
    for path, (_, parts) in joins.items():
        root.hadd(path, *parts, copies_baskets=path.parts[1] in LAYOUTS)
    histograms = root.hadd(Path("joined", QC), *(Path(layout, QC) for layout in LAYOUTS))
    files = files | root.read([*joins, histograms, *(by_o2[name] for name in by_o2.keys() & JOINED_WITH_O2)])
    for path, (name, parts) in joins.items():
        tree = OUTPUTS[name][0]
        found, entries = files[path][tree], [entry for part in parts for entry in files[part][tree]]
        kept = [{key: entry[key] for key in entry.keys() & found[0]} for entry in entries]
        compare_entries(found, kept, path, is_complete=False)
        if read := READ_BY_O2FLOW.get(name):
            assert_kept([entry for part in parts for entry in plain(read(part))], plain(read(path)), str(path))
    for key, (histogram,) in files[Path("o2", QC)].items():
        if "fArray" in histogram:
            compare(files[histograms][key][0], {"fArray": 2 * histogram["fArray"]}, histograms, is_complete=False)
    run_shell(
        f"""o2flow-ctf-info --verify joined/o2/{CTF}
        o2flow-its-qc-workflow --infile {histograms} --outfile none --run"""
    )
    click.echo(f"hadd has made {len(joins) + 1} files, which ROOT and o2flow read")


def write_folders(writer: RootWriter) -> dict[str, list[meant.Values]]:
    """As an AO2D file has them. Returns what ROOT must find."""
    texts = {"DataType": "RAW", "Run": "3", "Long": "long " * 100}
    writer.store_map("metaData", texts)
    expected: dict[str, list[meant.Values]] = {"metaData": [{key: text.encode() for key, text in texts.items()}]}
    # ROOT compresses at most 16 MiB in one piece.
    for tree, length in {"DF_1/O2track": 3000, "DF_1/deeper/O2track": 3, "DF_2/O2track": 4_500_000}.items():
        values = (np.arange(length, dtype=np.float32) + length) % 251
        writer.extend(tree, {"fX": values[:3], "fList": Lists([0, length, 0], values)})
        expected[tree] = [{"fX": values[entry], "fList": values[: length * (entry == 1)]} for entry in range(3)]
    return expected


def check_folders(root: Root) -> None:
    paths = [Path(f"folders-{compression.name}.root") for compression in Compression]
    for path, compression in zip(paths, Compression, strict=True):
        with RootWriter(path, None, compression=compression) as writer:
            expected = write_folders(writer)
    files = root.read([*paths, joined := root.hadd(Path("joined/folders.root"), *paths)])
    for key, entries in expected.items():
        for path in paths:
            compare_entries(files[path][key], entries, f"{key} of {path}")
        if key != "metaData":
            compare_entries(files[joined][key], entries * len(paths), f"{key} of {joined}")
    click.echo(f"Right are directories and a TMap, with each of {len(paths)} compressions and after hadd")


def check_large_file(root: Root) -> None:
    """Random clusters do not shrink. Each entry has others, so that a wrong place in the file shows."""
    path, conditions = Path("large.root"), Conditions(-5, 57025)
    native = NativeClusters.with_counts(np.full(ROWS, 500, np.uint32), conditions)
    content = native.clusters.view(np.uint8)
    entries = LARGE_BYTES // len(content) + 1
    noise = np.frombuffer(np.random.default_rng(0).bytes(len(content) + entries), np.uint8)

    def filled(entry: int) -> NativeClusters:
        content[:] = noise[entry : entry + len(content)]
        return native

    with ClusterWriter(path, layout=RootLayout.O2) as writer:
        for entry in range(entries):
            writer.write(Timing(entry), filled(entry))
        expected: dict[str, Iterator[meant.Values]] = {key: iter(each) for key, each in write_folders(writer).items()}
    require((size := path.stat().st_size) > LARGE_BYTES, f"{path} has only {size} bytes")
    setup = {"TPC/CLUSTERSETUP/0": record_of(conditions)}
    expected["tpcrec"] = (
        meant.native_classes(Timing(entry), setup | {"TPC/CLUSTERNATIVE/36": filled(entry).message})
        for entry in range(entries)
    )
    for _, key, columns in root.groups([path]):
        if columns and key in expected:
            compare(columns, next(expected[key]), f"{key} of {path}")
    require(not any(map(list, expected.values())), f"ROOT has missed entries of {path}")
    with ClusterFile(path) as file:
        for entry in range(entries):
            is_right = np.array_equal(file.read(entry)[0].message, filled(entry).message)
            require(is_right, f"o2flow reads entry {entry} of {path} wrongly")
    click.echo(f"ROOT and o2flow read all {entries} entries of a file of {size / 1e9:.1f} GB")


@click.command(help=__doc__)
@click.argument("prefix", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("folder", type=click.Path(exists=True, resolve_path=True, path_type=Path), required=False)
def main(prefix: Path, folder: Path | None) -> None:
    by_o2 = {name: folder / "reference" / path for name, path in BY_O2.items()} if folder else {}
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        root = Root(prefix, Path(scratch))
        write_outputs(root)
        ours = sorted(path for each in ("sample", "mc", *LAYOUTS) for path in Path(each).rglob("*.root"))
        root.build_classes([*by_o2.values(), *ours])
        source = "O2's files" if by_o2 else "o2flow's own files, so nothing is compared with O2's"
        click.echo(f"ROOT {root.version} has built its classes from {source}")
        files = root.read(ours)
        for layout in LAYOUTS:
            check_outputs(files, layout)
        check_sample(files)
        check_against_uproot(files)
        check_aod(root, files)
        if by_o2:
            check_structure(ours, by_o2)
        check_hadd(root, files, by_o2)
        check_folders(root)
        check_large_file(root)


if __name__ == "__main__":
    main()
