"""The errors that users can act on."""


class InputError(ValueError):
    """Bad usage, configuration or input. The message names the cause; the command line exits 2."""


class StoreError(RuntimeError):
    """The store cannot be reached, read or written. The message never holds a password."""


class StoreUnreachableError(StoreError):
    """The store's server does not answer, which may pass."""
