"""No snapshot leaves the hosts for a bucket before the file says who may read it."""

from lbforge.config.model import ClusterConfig
from lbforge.config.sections.services.backup import ENCRYPTION_CHOICES, KEY
from lbforge.errors import RefusedError
from lbforge.services.backup import is_recurring


def require_safe_schedule(config: ClusterConfig) -> None:
    """For each command that hands the etcd hosts their settings."""
    if is_recurring(config) and config.services.etcd.backup_config.s3backupconfig:
        require_encryption_choice(config)


def require_encryption_choice(config: ClusterConfig) -> None:
    if not config.services.etcd.backup_config.may_upload:
        raise RefusedError(
            "snapshots hold every key of the cluster, and would go to S3 in the clear; "
            f"add one of these lines under {KEY} ({config.locate(KEY)}):",
            details=ENCRYPTION_CHOICES,
            hint="keep backup.key away from the hosts and the bucket; a restore needs it",
        )
