"""`relay key`: a new client key, and the lines that admit it."""

import secrets

import typer
import yaml
from pydantic import TypeAdapter, ValidationError

from relay.config.values import HASHED, Name, digest_of


def print_new_key(name: str) -> None:
    """The output is YAML, with the key in a comment."""
    try:
        TypeAdapter(Name).validate_python(name)
    except ValidationError as error:
        raise typer.BadParameter(error.errors()[0]["msg"].removeprefix("Value error, "), param_hint="NAME") from None
    key = f"sk-relay-{secrets.token_hex(24)}"  # masking knows this shape wherever it turns up
    typer.echo(f"# The key for {name}. It is shown only now:\n#\n#   {key}\n#")
    typer.echo("# Add this to the configuration, and send the relay SIGHUP. It holds only the key's hash.")
    lines = {"clients": {name: {"keys": [HASHED + digest_of(key).hex()]}}}
    typer.echo(yaml.safe_dump(lines, allow_unicode=True), nl=False)
