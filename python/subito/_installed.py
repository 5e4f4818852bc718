"""An installed ONNX Runtime, whose Python tools run on Subito's sessions."""

import functools
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

_TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")


@functools.cache
def folders(*parts: str) -> list[str]:
    """The package's folder, or one inside it, as a list that is empty if none is installed."""
    for entry in sys.path:
        package = Path(entry, "onnxruntime")
        if (package / "capi" / "_pybind_state.py").exists():
            return [str(package.joinpath(*parts).absolute())]
    return []


def missing(name: str) -> ModuleNotFoundError:
    return ModuleNotFoundError(
        f"{name} is one of ONNX Runtime's tools, which Subito takes from an installed ONNX "
        "Runtime, and there is none. Install it with: pip install onnxruntime",
        name=name,
    )


@functools.cache
def hidden_module(folder: str, name: str) -> ModuleType:
    """One of its modules whose name Subito has taken."""
    spec = importlib.machinery.PathFinder.find_spec(name, folders(folder))
    if spec is None or spec.loader is None:
        raise missing(f"onnxruntime.{folder}.{name}")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class MissingTools:
    """The last of the import system's finders, which says why a tool is not there."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        package, _, rest = name.partition(".")
        if package == "onnxruntime" and rest.partition(".")[0] in _TOOLS and not folders():
            raise missing(name)
