"""Failures of one host."""

from lbforge.errors import LbforgeError, RefusedError


class HostError(LbforgeError):
    """The host answered, but not as it should."""


class UnreachableError(HostError):
    """The host could not be asked. This says nothing about what runs on it."""


class DroppedError(UnreachableError):
    """A connection broke in a way that a new one may not."""


class DockerHungUpError(DroppedError):
    """The connection to Docker broke, and the SSH connection that carried it did not."""


class HostKeyError(RefusedError):
    """The host may not be the one that was meant."""
