"""The list of commands."""

from typing import Annotated

import typer

from privsql.cli.assess import assess
from privsql.cli.budget import budget
from privsql.cli.check import check
from privsql.cli.demo import demo
from privsql.cli.init import init
from privsql.cli.password import password
from privsql.cli.publish import publish
from privsql.cli.query import query
from privsql.cli.schema import schema
from privsql.cli.serve import serve
from privsql.cli.shell import shell
from privsql.cli.temporal import temporal
from privsql.cli.terminal import write

app = typer.Typer(
    add_completion=False, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]}
)
for command in (demo, init, check, query, shell, publish, assess, budget, temporal, password, serve, schema):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        write([f"privsql {version('privsql')}"])
        raise typer.Exit


@app.callback()
def _privsql(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """A SQL privacy layer: one policy file, ordinary SQL, private answers, budgets kept.

    New here? Run `privsql demo`, or `privsql init` on your own files.
    """
