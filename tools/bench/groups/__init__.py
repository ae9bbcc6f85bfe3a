"""Every row of the benchmark, in the order of the page."""

import importlib
import pkgutil

# These lead. Any other module here that has `GROUPS` follows.
_FIRST = ["images", "interfaces", "files", "network"]
_NAMES = _FIRST + [module.name for module in pkgutil.iter_modules(__path__) if module.name not in _FIRST]
_MODULES = [importlib.import_module(f"{__name__}.{name}") for name in _NAMES]

GROUPS = {group.name: group for module in _MODULES for group in getattr(module, "GROUPS", ())}
