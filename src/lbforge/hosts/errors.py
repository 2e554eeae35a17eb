"""Failures of one host."""

from tenacity import retry, retry_if_exception_type, stop_after_attempt

from lbforge.errors import LbforgeError, RefusedError


class HostError(LbforgeError):
    """The host answered, but not as it should."""


class PrunedError(HostError):
    """Someone has removed a container or an image while it was not running."""


retry_pruned = retry(
    retry=retry_if_exception_type(PrunedError), stop=stop_after_attempt(5), reraise=True
)


class UnreachableError(HostError):
    """The host could not be asked. This says nothing about what runs on it."""


class DroppedError(UnreachableError):
    """A connection broke in a way that a new one may not."""


class DockerHungUpError(DroppedError):
    """The connection to Docker broke, and the SSH connection that carried it did not."""


class HostKeyError(RefusedError):
    """The host may not be the one that was meant."""
