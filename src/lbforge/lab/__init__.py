"""Local test hosts: real sshd and Docker in namespaces of this machine."""
