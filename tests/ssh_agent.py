import socket
import subprocess
import tempfile
from contextlib import contextmanager

from tests.lab.harness import eventually


@contextmanager
def running_agent():
    """The socket of an empty ssh-agent. Not below pytest's directory, whose path is too long."""
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/agent"

        def answers():
            with socket.socket(socket.AF_UNIX) as client:
                return client.connect_ex(path) == 0

        # It declines whatever needs a confirmation.
        command = ["env", "SSH_ASKPASS=false", "ssh-agent", "-D", "-a", path]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as agent:
            try:
                eventually(answers, 30, 0.01)
                yield path
            finally:
                agent.terminate()
