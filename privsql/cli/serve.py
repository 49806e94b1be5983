"""`privsql serve`."""

from pathlib import Path
from typing import Annotated

import typer

from privsql.cli.options import PolicyArgument


def serve(
    policy: PolicyArgument,
    host: Annotated[str, typer.Option(help="Any address but loopback needs TLS.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 5433,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A certificate in PEM. Clients must then use TLS.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Its key, unless that is in the same file.")
    ] = None,
) -> None:
    """Serve the policy to PostgreSQL clients and BI tools. SIGHUP reloads it."""
    if tls_key and not tls_cert:
        raise typer.BadParameter("it needs --tls-cert too.", param_hint="--tls-key")
    from privsql.proxy import server

    server.serve(Path(policy), host, port, tls_cert, tls_key)
