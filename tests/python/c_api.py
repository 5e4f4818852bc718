"""Calls ONNX Runtime's C API with ctypes."""

import ctypes
import re

from programs import COMPAT, ROOT

SLOTS = re.findall(r"^[A-Z]+\((\w+)\)", (ROOT / "src/ort/c_api/slots.def").read_text(), re.M)


class Api:
    """Calls through the table, with every argument and result a pointer-sized integer."""

    def __init__(self, version, path=COMPAT / "libonnxruntime.so.1"):
        library = ctypes.CDLL(str(path))
        table = ctypes.POINTER(ctypes.c_void_p)
        library.OrtGetApiBase.restype = table
        base = library.OrtGetApiBase()
        self.table = ctypes.CFUNCTYPE(table, ctypes.c_uint32)(base[0])(version)
        self.version = ctypes.CFUNCTYPE(ctypes.c_char_p)(base[1])().decode()

    def call(self, slot, *arguments):
        address = self.table[SLOTS.index(slot) if isinstance(slot, str) else slot]
        return ctypes.CFUNCTYPE(*[ctypes.c_void_p] * (1 + len(arguments)))(address)(*arguments)

    def error(self, slot, *arguments):
        status = self.call(slot, *arguments)
        assert status
        code = self.call("GetErrorCode", status) & 0xFFFFFFFF
        message = ctypes.string_at(self.call("GetErrorMessage", status)).decode()
        self.call("ReleaseStatus", status)
        return code, message

    def make(self, slot, *arguments):
        made = ctypes.c_void_p()
        assert self.call(slot, *arguments, ctypes.byref(made)) is None
        return made.value
