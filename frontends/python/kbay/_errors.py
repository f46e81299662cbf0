"""The exceptions. Each is also the built-in one that fits, so either can be caught."""


class Error(RuntimeError):
    """Any failure that Kernelbay reports."""


class InvalidArgumentError(Error, ValueError):
    """A bad shape, dtype, name or graph text, or one that is past a limit."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but no engine or file format supports it."""


class UnavailableError(Error):
    """There is no such backend, device or library."""


class OutOfMemoryError(Error, MemoryError):
    """The host or the device has run out of memory."""


class FileError(Error, OSError):
    """A file cannot be read or written, or is malformed."""


class DataError(Error, IndexError):
    """A kernel has found bad data, such as an index out of range."""


class CheckError(Error):
    """A step has failed the check against the float64 reference."""
