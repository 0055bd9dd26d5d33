"""Has ROOT itself read a Pb-Pb output of each writer, and of the farm's merging, and compares that with uproot.

PYTHON is an interpreter that has ROOT, such as that of `micromamba create -p DIR -c conda-forge root_base`.
RDataFrame sums every branch of each tree. The QC's file has no tree, so its histograms are summed.
"""

import json
import tempfile
from pathlib import Path

import click
import numpy as np
import uproot
from check_tpc_reference import run

IN_ROOT = """
import json, sys, ROOT
file, sums = ROOT.TFile.Open(sys.argv[1]), {}
for key in file.GetListOfKeys():
    stored = key.ReadObj()
    if stored.InheritsFrom("TTree"):
        frame, booked = ROOT.RDataFrame(stored), {}
        for name in [branch.GetName() for branch in stored.GetListOfBranches()]:
            is_list = "RVec" in frame.GetColumnType(name)
            value = f"std::accumulate({name}.begin(), {name}.end(), 0.)" if is_list else f"double({name})"
            booked[name] = frame.Define("value", value).Sum["double"]("value")
        sums |= {name: each.GetValue() for name, each in booked.items()}
    elif stored.InheritsFrom("TH1"):
        sums[key.GetName()] = stored.GetSumOfWeights()
made_by = json.loads(str(file.Get("o2flow_provenance").GetString()))["o2flow"]
print(json.dumps([ROOT.gROOT.GetVersion(), made_by, sums]))
"""
ITS = """o2flow-its-cluster-reader-workflow |
    o2flow-its-reco-workflow --clusters-from-upstream --tracking-mode async --beam-type PbPb"""
TPC = "o2flow-tpc-reco-workflow --input-type"
STEPS = f"""
    cd "$0"
    o2flow-sim --beam-type PbPb --events "$1" --tpc-clusters "$2"
    {ITS} | o2flow-its-qc-workflow --page none --run
    {TPC} compressed-clusters --output-type clusters --run
    {TPC} clusters --infile tpc-true-clusters.root --output-type compressed-clusters --outfile encoded.root --run
    cp o2clus_its.root copy.root
    {ITS} | o2flow-farm o2clus_its.root copy.root --merge
"""
OUTPUTS = ("o2trac_its.root", "its-qc.root", "tpc-native-clusters.root", "encoded.root", "farm/o2trac_its.root")


def sums_by_uproot(path: Path) -> dict[str, float]:
    with uproot.open(path) as file:
        sums = {name: each.values().sum() for name, each in file.items(filter_classname="TH*", cycle=False)}
        for tree in file.values(filter_classname="TTree"):
            for branch in tree.branches:
                sums[branch.name] = sum(np.sum(entry, dtype=float) for entry in branch.array(library="np"))
    return sums


@click.command(help=__doc__)
@click.argument("python")
@click.option("--events", default=142, show_default=True)
@click.option("--tpc-clusters", default=53_175_874, show_default=True)
def main(python: str, events: int, tpc_clusters: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run("bash", "-e", "-o", "pipefail", "-c", STEPS, scratch, events, tpc_clusters)
        for name in OUTPUTS:
            path = Path(scratch, name)
            (version, made_by, found), expected = json.loads(run(python, "-c", IN_ROOT, path)), sums_by_uproot(path)
            wrong = [key for key, total in expected.items() if not np.isclose(found.get(key, np.nan), total, 1e-9)]
            if wrong or not any(expected.values()):
                raise click.ClickException(f"ROOT and uproot differ on {name}: {wrong}")
            size = path.stat().st_size / 1e6
            click.echo(f"ROOT {version} agrees on all {len(found)} sums of {name} ({size:.0f} MB, o2flow {made_by})")


if __name__ == "__main__":
    main()
