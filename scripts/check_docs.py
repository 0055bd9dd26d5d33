"""Runs the shell and Python examples of PAGES, by default of all Markdown pages, and follows their links.

Each page runs from top to bottom, in a folder of its own that holds a small sample. Without --gpu, examples that ask
for a GPU run on the CPU. A comment on the line above an example changes what is done:

\b
<!-- file: PATH -->       it must be that file's text
<!-- not run: REASON -->  only its syntax is checked, and that its o2flow commands have its options
"""

import re
import shutil
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import click
from example_runner import run_examples

from o2flow.ctf.codec import Codec
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import encode_its
from o2flow.ctf.tpc import TpcTimeframe, encode_tpc
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.messages.headers import Timing
from o2flow.simulation.sample import SimulationOptions, write_sample
from o2flow.tpc.files.compressed_file import open_compressed

CHECKOUT = Path(__file__).parents[1]
TUTORIAL = CHECKOUT.resolve() / "docs/tutorial/physics.md"
FIRST_RUN = TUTORIAL.with_name("first-run.md")  # It starts from nothing.
EMPTY_TABLE = re.compile(r"<!-- table: (.*) -->\s*<!-- end of table -->")


def prepare(folder: Path) -> None:
    """What the examples take for granted: the sample here and in sample/ and run/, and CTF files in files.txt."""
    write_sample(folder, SimulationOptions(events=20, tpc_clusters=5000, digits=True))
    (folder / "itsdigits.root").unlink()  # Only their dictionary is needed, and a new sample must be able to follow.
    for name in ("sample", "run"):
        shutil.copytree(folder, folder / name, ignore=shutil.ignore_patterns("sample", "run"))
    with ClusterFile(folder / "o2clus_its.root") as its, open_compressed(folder / "tpc-compclusters.root") as tpc:
        encoded = [encode_its(Codec(), its.read(0)), encode_tpc(Codec(), TpcTimeframe(tpc.read(0)))]
    for number in (1, 2):
        write_ctf(folder / f"o2_ctf_run{number}.root", [CtfTimeframe(Timing(number), encoded)])
    (folder / "files.txt").write_text("o2_ctf_run1.root\no2_ctf_run2.root\n")
    (folder / "examples").symlink_to(CHECKOUT / "examples")


def check_links(page: Path, text: str) -> None:
    for path, anchor in re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", text):
        if not (target := page.parent / path if path else page).exists():
            raise click.ClickException(f"{page.name} links to {path}, which does not exist")
        headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else []
        if anchor and anchor not in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]:
            raise click.ClickException(f"{page.name} links to {path}#{anchor}, which is no heading")


def check_page(sample: Path, has_gpu: bool, page: Path) -> str:
    text = page.read_text(encoding="utf-8")
    check_links(page, text)
    if empty := EMPTY_TABLE.search(text):
        raise click.ClickException(f"{page.name} lacks its generated table '{empty[1]}'")
    if page.resolve() == TUTORIAL:
        return f"{page.name}: check_tutorial.py runs its examples"
    if page.resolve() == FIRST_RUN:
        with tempfile.TemporaryDirectory() as empty:
            return run_examples(Path(empty), has_gpu, page.name, text)
    return run_examples(sample, has_gpu, page.name, text)


@click.command(help=__doc__)
@click.argument("pages", nargs=-1, type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--gpu", is_flag=True, help="Run the examples as they stand.")
@click.option("--jobs", default=2, show_default=True, help="Pages at a time.")
def main(pages: tuple[Path, ...], gpu: bool, jobs: int) -> None:
    pages = pages or (*CHECKOUT.glob("*.md"), *sorted(CHECKOUT.glob("docs/**/*.md")))
    # The simulation has its own process: one that has used OpenMP cannot be forked.
    with tempfile.TemporaryDirectory() as sample, ProcessPoolExecutor(jobs) as pool:
        pool.submit(prepare, Path(sample)).result()
        for line in pool.map(partial(check_page, Path(sample), gpu), pages):
            click.echo(line)


if __name__ == "__main__":
    main()
