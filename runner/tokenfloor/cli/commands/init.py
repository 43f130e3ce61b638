"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from tokenfloor.cli import output
from tokenfloor.cli.options import AsJson, examples

app = typer.Typer()

NEXT_STEPS = """
Next{where}:
  1. Name your provider and model in tokenfloor.yaml. The starter's is OpenAI.
  2. Export the secret that it names (the starter's is OPENAI_API_KEY), or put
     it in a .env file that you keep out of version control.
  3. Put your agent's prompt, tools and scenarios in suite.yaml.
  4. tokenfloor plan suite.yaml    says what it will cost, and calls no model
  5. tokenfloor run suite.yaml
"""


@app.command(epilog=examples("init", "init evals"))
def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Where to write them.")] = Path(),
    as_json: AsJson = False,
) -> None:
    """Write a config and a starter suite.

    It never replaces a file.
    """
    from tokenfloor.spec.starter import write_starter

    written = write_starter(folder)
    if as_json:
        output.document({"written": list(map(str, written))})
    else:
        output.say("\n".join(f"Wrote {path}" for path in written))
        output.say(NEXT_STEPS.format(where="" if folder == Path() else f", after `cd {shlex.quote(str(folder))}`"))
