"""Makes `import onnxruntime` give Subito."""

import importlib.util
import sys
from pathlib import Path

from subito import _environment, _installed, _layout

_NAME = "onnxruntime"


def replace_onnxruntime() -> None:
    """Makes every later `import onnxruntime` in this process give Subito.

    Call it before importing the libraries that use ONNX Runtime. It does not reach child
    interpreters, as `subito exec` does.
    """
    package = Path(__file__).with_name("_onnxruntime")
    origin = str(package / "__init__.py")
    if (imported := sys.modules.get(_NAME)) is not None:
        if getattr(imported, "__file__", None) == origin:
            return
        _environment.warn(
            "onnxruntime was imported before subito.replace_onnxruntime(). "
            "The modules that imported it go on using ONNX Runtime."
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    # onnxruntime-genai looks for the C library in the first folder. The last has the tools.
    folders = [str(_layout.ROOT / "compat" / "python" / _NAME), str(package), *_installed.folders()]
    spec = importlib.util.spec_from_file_location(_NAME, origin, submodule_search_locations=folders)
    assert spec and spec.loader
    sys.meta_path.append(_installed.MissingTools)
    sys.modules[_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_NAME])
