"""`kgen schema`."""

from typing import Annotated, Literal

import typer


def schema(of: Annotated[Literal["spec", "manifest"], typer.Argument(help="The kind of file.")]) -> None:
    """Print the JSON Schema of specs or of manifests, for an editor."""
    from kgen import jsonschemas
    from kgen.jsontext import json_text

    print(json_text(jsonschemas.of_specs() if of == "spec" else jsonschemas.of_manifests()), end="")
