"""Makes `import onnxruntime` give Subito."""

import importlib.util
import sys
from pathlib import Path

from subito import _environment

_NAME = "onnxruntime"


def replace_onnxruntime() -> None:
    """Makes every later `import onnxruntime` in this process give Subito.

    Call it before importing the libraries that use ONNX Runtime. It does not reach child
    interpreters, as `subito exec` does.
    """
    origin = str(Path(__file__).with_name("_onnxruntime") / "__init__.py")
    if (imported := sys.modules.get(_NAME)) is not None:
        if getattr(imported, "__file__", None) == origin:
            return
        _environment.warn(
            "onnxruntime was imported before subito.replace_onnxruntime(). "
            "The modules that imported it go on using ONNX Runtime."
        )
    for name in [name for name in sys.modules if name.partition(".")[0] == _NAME]:
        del sys.modules[name]
    spec = importlib.util.spec_from_file_location(_NAME, origin)
    assert spec and spec.loader
    sys.modules[_NAME] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[_NAME])
