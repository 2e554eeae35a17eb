"""`cert rotate` and `encrypt rotate-key`. Each step is saved, and then rolled out as `up` would."""

from collections.abc import Collection
from contextlib import closing
from dataclasses import replace

from lbforge.config.addons import read_addons
from lbforge.config.certificates import duration_of
from lbforge.config.model import ClusterConfig
from lbforge.errors import LbforgeError, RefusedError
from lbforge.kube.client import ApiError
from lbforge.operations.backup.kit import publish_kit
from lbforge.operations.backup.marker import require_no_restore
from lbforge.operations.converge import Outcome, Request, require_same_members, run_phases
from lbforge.operations.lock import cluster_lock
from lbforge.operations.patience import wait_on_api
from lbforge.operations.run import Run, begin_run
from lbforge.operations.session import existing_state, open_session
from lbforge.operations.state_copies import store_in_cluster
from lbforge.parallel import run_each
from lbforge.pki import rotation
from lbforge.pki.keyring import Keyring, Rotation, RotationKind, now
from lbforge.plan.diff import Change
from lbforge.progress import Progress
from lbforge.services import backup, etcd
from lbforge.services.apiserver import user_flags

REWRITE_SECONDS = 60


def rotate(
    config: ClusterConfig,
    request: Request,
    progress: Progress,
    kind: RotationKind,
    processes: Collection[str] = (),
) -> Outcome:
    addons, applied = read_addons(config), list[Change]()
    existing_state(config)
    if config.services.etcd.is_external and {etcd.NAME, backup.NAME} & {*processes}:
        raise RefusedError(
            "this cluster's etcd is external, and so are its certificates",
            hint="to renew the API servers' client certificate, change services.etcd.cert and "
            "services.etcd.key, and run `lbforge up`",
        )
    with (
        open_session(config, request.trust, progress) as session,
        cluster_lock(session, request.command) as lock,
    ):
        run = begin_run(session, lock.check)
        _require_ready(run, kind)
        keyring = _first_keyring(run, kind, processes)
        while keyring.rotation:
            run.save_only(keyring=keyring)
            progress.phase(f"Rotating: {rotation.TITLES[keyring.rotation]}")
            run = begin_run(session, lock.check)
            with closing(run.access.kube):
                try:
                    outcome = run_phases(run, request, addons)
                    if keyring.rotation == Rotation("encryption", 2):
                        _rewrite_secrets(run)
                except LbforgeError as error:
                    raise _unfinished(error, keyring.rotation) from None
            applied += outcome.changes
            keyring = rotation.advance(keyring, duration_of(config.certificates.lifetime))
        run.save_only(keyring=keyring)
        publish_kit(run)
        with closing(run.access.kube):
            store_in_cluster(run.access.kube, run.state)
    return replace(outcome, changes=applied)


def _require_ready(run: Run, kind: RotationKind) -> None:
    assert run.stored is not None
    require_no_restore(run.observed)
    if run.state.software.versions != run.stored.software.versions:
        raise RefusedError(
            "the file asks for other versions than the cluster runs",
            hint="put the present ones back for the rotation, or upgrade first",
        )
    keyring = run.state.keyring
    # `up` refuses expired certificates, so their rescue cannot wait for it to change the members.
    if keyring.first_expiry() > now():
        require_same_members(run)
    in_steps = kind != "certificates" and keyring.authorities_expire() > now()
    if in_steps and (missing := run.session.fleet.unreachable):
        raise RefusedError(
            "this rotation needs every host:",
            details=dict.fromkeys(map(str, missing.values())),
            hint="bring them back, or remove them from the cluster first",
        )
    if kind == "encryption" and "encryption-provider-config" in user_flags(run.config):
        raise RefusedError("services.kube-api sets encryption-provider-config, so the key is yours")


def _first_keyring(run: Run, kind: RotationKind, processes: Collection[str]) -> Keyring:
    keyring, settings = run.state.keyring, run.config.certificates
    lifetime, pending = duration_of(settings.lifetime), keyring.rotation
    if keyring.authorities_expire() <= now():
        if kind != "authorities":
            raise _expired("an authority has", "authorities")
    elif keyring.first_expiry() <= now():
        if processes or kind == "encryption":
            raise _expired("certificates have", "certificates")
        if pending:
            # That rotation can go on only with certificates that work.
            return rotation.reissued(keyring, lifetime)
    elif pending and pending.kind != kind:
        raise RefusedError(
            "another rotation is unfinished", hint=f"run `{rotation.COMMANDS[pending.kind]}` first"
        )
    elif pending and (kind != "certificates" or _covers(keyring, processes)):
        return keyring
    if kind == "certificates":
        return rotation.begin_certificates(keyring, lifetime, processes)
    if kind == "encryption":
        return rotation.begin_encryption(keyring)
    return rotation.begin_authorities(keyring, lifetime, duration_of(settings.authority_lifetime))


def _covers(keyring: Keyring, processes: Collection[str]) -> bool:
    """Whether the latest issuance, which is the unfinished one, is of all that is asked for."""
    latest = max((each.issued_at for each in keyring.renewals.values()), default=None)
    renewed = {name for name, each in keyring.renewals.items() if each.issued_at == latest}
    return not renewed or bool(processes and renewed >= {*processes})


def _rewrite_secrets(run: Run) -> None:
    """The API server stores anew what it has read with an old key, even after an empty patch."""
    kube = run.access.kube
    names = [
        (item["metadata"]["namespace"], item["metadata"]["name"])
        for page in kube.pages("/api/v1/secrets", limit=100)
        for item in page["items"] or ()
    ]
    run.progress.phase(f"Rewriting {len(names)} Secret(s)")

    def rewrite(secret: tuple[str, str]) -> None:
        def patch() -> None:
            try:
                kube.patch("/api/v1/namespaces/{}/secrets/{}".format(*secret), {})
            except ApiError as error:
                if error.status != 404:
                    raise

        run.check_lock()
        wait_on_api(patch, seconds=REWRITE_SECONDS, failure=f"{'/'.join(secret)} was not rewritten")

    run_each(rewrite, names, workers=4)


def _expired(what: str, remedy: RotationKind) -> RefusedError:
    return RefusedError(f"{what} expired", hint=f"run `{rotation.COMMANDS[remedy]}`")


def _unfinished(error: LbforgeError, step: Rotation) -> LbforgeError:
    """Never a refusal: the state has moved on."""
    return LbforgeError(
        error.message,
        details=[*error.details, *filter(None, [error.hint])],
        hint=f"the rotation is unfinished; `{rotation.COMMANDS[step.kind]}` goes on with it",
    )
