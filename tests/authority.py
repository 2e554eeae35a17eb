"""A user's certificate authority, run with the openssl command as the manual shows."""

import subprocess

EC = ("ec", "-pkeyopt", "ec_paramgen_curve:P-256")


def openssl(*arguments):
    done = subprocess.run(["openssl", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


class Authority:
    def __init__(self, directory, name, parent=None, kind=EC):
        self.directory, self.parent = directory, parent
        self.certificate, self.key = self.make(name, parent, kind, "basicConstraints=CA:TRUE")

    def make(self, name, signer, kind, *extensions):
        certificate, key = self.directory / f"{name}.crt", self.directory / f"{name}.key"
        openssl(
            *("req", "-x509", "-days", 900, "-subj", f"/CN={name}", "-newkey", *kind, "-nodes"),
            *("-keyout", key, "-out", certificate),
            *(("-CA", signer.certificate, "-CAkey", signer.key) if signer else ()),
            *(word for extension in extensions for word in ("-addext", extension)),
        )
        return certificate, key

    def issue(self, name, *extensions):
        return self.make(name, self, EC, "basicConstraints=CA:FALSE", *extensions)

    @property
    def bundle(self):
        return self.certificate.read_text() + (self.parent.bundle if self.parent else "")

    def sign(self, directory, names, *options):
        for name in names:
            openssl(
                *("x509", "-req", "-days", 365, "-copy_extensions", "copy"),
                *("-CA", self.certificate, "-CAkey", self.key, *options),
                *("-in", directory / f"{name}-csr.pem", "-out", directory / f"{name}.pem"),
            )
