"""Errors that a user can act on. Their messages are shown verbatim."""


class ScanError(ValueError):
    """Bad input or a missing resource, with a message that names the cause."""


class PhotoError(ScanError):
    """One file could not be read as a photo. The rest of its batch is still processed."""
