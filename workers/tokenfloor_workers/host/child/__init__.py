"""The code that runs beside users' functions, in their interpreter. It needs only Python 3.9's standard library.

There it is the package `tokenfloor_child`, so its modules import each other by relative names.
"""
