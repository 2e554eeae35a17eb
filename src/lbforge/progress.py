"""How long-running work tells the user where it stands, without knowing how that is shown."""


class Progress:
    """Discards everything; the CLI overrides it. Every method may be called from any thread."""

    def phase(self, title: str) -> None:
        """A new stage of the command begins."""

    def host(self, name: str, activity: str) -> None:
        """What is happening on one host now."""

    def note(self, message: str) -> None:
        """A fact worth keeping on the screen."""

    def warn(self, message: str) -> None:
        """Something the user should act on, although the command goes on."""
