"""A GET straight over an SSH channel, which spares it a socket and that socket's two threads."""

import http.client
from contextlib import suppress

from paramiko import Channel, SSHException

from lbforge.hosts.ssh.transport import BROKEN

MOST_BYTES = 1 << 20


def get_once(channel: Channel, path: str, seconds: float) -> tuple[int, str]:
    """Closes the channel. Raises OSError or HTTPException, as http.client does."""
    try:
        channel.settimeout(seconds)
        channel.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        response = http.client.HTTPResponse(channel)  # type: ignore[arg-type]
        response.begin()
        return response.status, response.read(MOST_BYTES).decode(errors="replace")
    except (SSHException, EOFError) as error:
        raise ConnectionError(str(error) or "the connection ended") from None
    finally:
        with suppress(*BROKEN):
            channel.close()
