"""The commands. Each module has a Typer `app`, which `cli.app` finds.

`--help` imports all of them, so they import the rest of tokenfloor only inside their functions.
"""
