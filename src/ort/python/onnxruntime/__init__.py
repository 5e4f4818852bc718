"""`subito exec` puts this first on PYTHONPATH, so that `import onnxruntime` gives Subito."""

import importlib.util
import sys
from pathlib import Path


def _import_own_package() -> None:
    """Imports the `subito` that came with this file, which may lie in another environment."""
    root = Path(__file__).resolve().parents[3]
    for package in (root, root / "python" / "subito"):  # In a wheel, and in a build folder.
        if (package / "errors.py").exists():
            spec = importlib.util.spec_from_file_location("subito", package / "__init__.py")
            assert spec and spec.loader
            sys.modules["subito"] = importlib.util.module_from_spec(spec)
            try:
                spec.loader.exec_module(sys.modules["subito"])
            except ImportError as error:
                del sys.modules["subito"]
                raise ImportError(
                    f"{sys.executable} cannot load {package}: {error}. "
                    "Install subito-rt into this Python's environment."
                ) from error
            return


# A folder that merely has the name, such as a checkout, is found too, but has no origin.
if getattr(importlib.util.find_spec("subito"), "origin", None) is None:
    _import_own_package()
del sys.modules[__name__]
importlib.import_module("subito").replace_onnxruntime()
