"""The exceptions that Subito raises, under ONNX Runtime's names."""


class Error(Exception):
    """The base of all the others."""


class InvalidArgument(Error):
    """A bad option, or a bad name, dtype, shape or value in an input."""


class NoSuchFile(Error):
    """The model or one of its data files cannot be opened."""


class InvalidProtobuf(Error):
    """The file is not an ONNX model."""


class InvalidGraph(Error):
    """The model breaks ONNX's rules."""


class NotImplemented(Error):
    """The model or the call needs something that Subito lacks."""


class EPFail(Error, RuntimeError):
    """The GPU was asked for and is not usable, or it reported a fault."""


class Fail(Error):
    """The load or run was cancelled or ran out of memory, or a custom operator failed."""


class RuntimeException(Error):
    """A bug in Subito."""
