"""What the fork server imports, once, for every command that it starts."""

import gc
import pkgutil
from importlib import import_module

import tokenfloor

for module in pkgutil.walk_packages(tokenfloor.__path__, "tokenfloor."):
    if not module.name.endswith("__main__"):
        import_module(module.name)
for name in ("genai_prices.data", "scipy.special", "pytest", "tests.support.fork_server"):
    import_module(name)
gc.freeze()
