"""The pydantic models of config, suite and profile files, and the code that reads them.

Field docstrings become the descriptions in schemas/. After changing one, run `python -m tokenfloor.spec.starter
schemas`.
"""
