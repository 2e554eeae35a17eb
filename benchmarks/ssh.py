"""OpenSSH to a lab's hosts, through the bastion as lbforge goes."""

import shlex

from tests.lab.harness import Lab


def ssh_command(lab: Lab, host: str, *options: str, user: str | None = None) -> list[str]:
    """Reads and writes nothing in ~/.ssh."""
    info, bastion = lab.info, lab.info["bastion"]
    ssh = [
        *("ssh", "-F", "none", "-i", info["ssh_key_path"]),
        *("-oIdentitiesOnly=yes", "-oIdentityAgent=none", "-oBatchMode=yes", "-oLogLevel=ERROR"),
        f"-oUserKnownHostsFile={lab.directory / 'known_hosts'}",
        "-oStrictHostKeyChecking=accept-new",
    ]
    jump = [*ssh, f"-p{bastion['port']}", "-W%h:%p", f"{info['user']}@{bastion['address']}"]
    target = f"{user or info['user']}@{lab.addresses[host]}"
    return [*ssh, f"-oProxyCommand={shlex.join(jump)}", *options, target]
