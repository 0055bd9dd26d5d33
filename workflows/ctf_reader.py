"""o2flow-ctf-reader-workflow, which O2's scripts call and o2flow refuses."""

import sys

import click


@click.command(context_settings={"help_option_names": ["-h", "--help"], "ignore_unknown_options": True})
@click.argument("options", nargs=-1)
@click.version_option(package_name="o2flow")
def main(options: tuple[str, ...]) -> None:
    """Not supported: o2flow does not read CTF files. This command says so, and fails its pipe."""
    click.echo(
        "[ERROR] error parsing options of o2flow-ctf-reader-workflow: --ctf-input is not supported: o2flow does not "
        "read CTF files. Start from O2's cluster files, with o2flow-its-cluster-reader-workflow or "
        "o2flow-tpc-reco-workflow --input-type compressed-clusters."
    )
    sys.exit(1)
