"""o2flow-proxy-keys"""

import os
import tempfile
from pathlib import Path

import click
import zmq.auth

from o2flow.workflows.tool import Tool, tool


@tool(Tool)
@click.argument("name", type=click.Path(path_type=Path))
def main(name: Path) -> None:
    """Make a pair of CURVE keys for one side of a proxy link.

    NAME.key_secret stays here, for --curve-secret-key. NAME.key goes to the other side, for --curve-peer-key.

    Example:
        o2flow-proxy-keys sender
    """
    public, secret = Path(f"{name}.key"), Path(f"{name}.key_secret")
    if taken := [path for path in (public, secret) if os.path.lexists(path)]:
        raise click.ClickException(f"{taken[0]} exists, and keys are never replaced")
    try:
        with tempfile.TemporaryDirectory(dir=name.parent) as private:
            new_public, new_secret = map(Path, zmq.auth.create_certificates(private, "new"))
            new_secret.chmod(0o600)
            new_secret.rename(secret)
            new_public.rename(public)
    except OSError as error:
        raise click.ClickException(f"cannot write {secret}: {error.strerror}") from None
    click.echo(f"Wrote {secret} and {public}")
