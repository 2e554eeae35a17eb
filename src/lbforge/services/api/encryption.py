"""The API server's encryption of what it stores."""

from lbforge.config.model import ClusterConfig
from lbforge.pki.encryption import KEYRING, PLAIN, Encryption, Scheme
from lbforge.services.cluster import Cluster
from lbforge.services.process import FILES, File, json_file

FLAG = "encryption-provider-config"
PATH = f"{FILES}/encryption.json"


def wanted_scheme(config: ClusterConfig) -> Scheme:
    settings = config.services.kube_api.secrets_encryption_config
    if not settings.enabled:
        return PLAIN
    return settings.custom_config.rules() if settings.custom_config else KEYRING


def files(cluster: Cluster) -> dict[str, File]:
    encryption = cluster.encryption or Encryption((wanted_scheme(cluster.config),))
    document = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": encryption.rules(cluster.keyring),
    }
    return {"encryption.json": json_file(document, secret=True)}
