"""Each module here has an `app`, whose commands join the program's.

All of them are imported for `--help`, so they import the engine only inside their functions.
"""
