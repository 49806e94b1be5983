"""`privsql schema`."""

from privsql.cli.terminal import write


def schema() -> None:
    """Print the policy's JSON Schema, with which an editor completes and checks it."""
    from privsql.policy.schema import schema_text

    write([schema_text()])
