"""`cert rotate` and `encrypt rotate-key`. Each step is saved, and then rolled out as `up` would."""

from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import replace

from lbforge.cluster import guards
from lbforge.cluster.connection import existing_state, open_session
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.run import Run, begin_run
from lbforge.commands.access import working_grants
from lbforge.commands.up import Outcome, Request, require_same_members, run_phases
from lbforge.config.model import ClusterConfig
from lbforge.config.sections.addons import read_addons
from lbforge.config.sections.certificates import duration_of
from lbforge.engine.snapshot_inputs import publish_kit
from lbforge.errors import LbforgeError, RefusedError
from lbforge.phases.encryption.rewrite import rewrite_all
from lbforge.phases.encryption.tokens import renew_tokens
from lbforge.phases.restore.marker import require_no_restore
from lbforge.phases.snapshots.uploads import require_safe_schedule
from lbforge.pki import rotation
from lbforge.pki.encryption import Encryption
from lbforge.pki.keyring import Keyring, Rotation, RotationKind, now
from lbforge.plan.diff import Change
from lbforge.progress import Progress
from lbforge.services import backup, etcd
from lbforge.services.api.encryption import FLAG
from lbforge.state.model import State

_SIGNING_FLAG = "service-account-signing-key-file"


def rotate(
    config: ClusterConfig,
    request: Request,
    progress: Progress,
    kind: RotationKind,
    processes: Collection[str] = (),
) -> Outcome:
    addons, applied = read_addons(config), list[Change]()
    require_safe_schedule(config)
    _require_ours_to_rotate(existing_state(config), kind)
    if config.services.etcd.is_external and {etcd.NAME, backup.NAME} & {*processes}:
        raise RefusedError(
            "this cluster's etcd is external, and so are its certificates",
            hint="to renew the API servers' client certificate, change services.etcd.cert and "
            "services.etcd.key, and run `lbforge up`",
        )
    with (
        open_session(config, request.trust, progress) as session,
        cluster_lock(session, request.command) as lock,
        ExitStack() as stack,
    ):
        run = begin_run(session, lock.check)
        _require_ready(run, kind)
        keyring, granted = _first_keyring(run, kind, processes), working_grants(run.state)
        while keyring.rotation:
            run.save_keyring(keyring)
            progress.phase(f"Rotating: {rotation.TITLES[keyring.rotation]}")
            run = begin_run(session, lock.check)
            stack.callback(run.access.kube.close)
            try:
                outcome = run_phases(run, request, addons)
                if keyring.rotation.step == 2 and keyring.other_service_account_key:
                    renew_tokens(run, request.strategy, keyring.other_service_account_key)
                if keyring.rotation == Rotation("encryption", 2):
                    rewrite_all(run, "secrets")
            except LbforgeError as error:
                raise _unfinished(error, keyring.rotation) from None
            applied += run.applied
            keyring = rotation.advance(keyring, duration_of(config.certificates.lifetime))
        run.save_keyring(keyring)
        publish_kit(run)
    for grant in (each for each in granted if each not in working_grants(run.state)):
        progress.warn(f"the kubeconfig of {grant.name} has ended; grant that access again")
    return replace(outcome, changes=applied)


def _require_ours_to_rotate(state: State, kind: RotationKind) -> None:
    keyring = state.keyring
    if keyring.supplied and kind in ("certificates", "authorities"):
        raise RefusedError(
            "your own authority signs this cluster's certificates, so renew them there:",
            details=[
                "1. `lbforge cert generate-csr`; for new keys too, with an empty --cert-dir",
                "2. have each NAME-csr.pem signed as NAME.pem, beside kube-ca.pem",
                f"3. `{rotation.CUSTOM_COMMAND}`, which rolls them out",
            ],
        )
    if keyring.custom and kind == "authorities":
        raise RefusedError(
            "the authority is your own, and lbforge does not replace it",
            hint=f"change kube-ca.pem, and run `{rotation.CUSTOM_COMMAND}`",
        )
    if keyring.needs_its_owner():
        guards.require_unexpired(state)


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
    if kind == "tokens" and _SIGNING_FLAG in run.config.services.kube_api.flags:
        raise RefusedError(f"services.kube-api sets {_SIGNING_FLAG}, so the key is yours")
    if kind == "encryption" and FLAG in run.config.services.kube_api.flags:
        raise RefusedError(f"services.kube-api sets {FLAG}, so the key is yours")
    if kind == "encryption" and run.state.encryption != Encryption() and not keyring.rotation:
        raise RefusedError(
            "Secrets are not, or not only, encrypted with lbforge's own key",
            hint="put a key with a new name into secrets_encryption_config.custom_config, or "
            "finish a change of that setting, with `lbforge up`",
        )


def _first_keyring(run: Run, kind: RotationKind, processes: Collection[str]) -> Keyring:
    keyring, settings = run.state.keyring, run.config.certificates
    lifetime, pending = duration_of(settings.lifetime), keyring.rotation
    if keyring.authorities_expire() <= now():
        if kind != "authorities":
            raise _expired("an authority has", "authorities")
    elif keyring.first_expiry() <= now():
        if processes or kind in ("encryption", "tokens"):
            raise _expired("certificates have", "certificates")
        if pending:
            # That rotation can go on only with certificates that work.
            return rotation.reissued(keyring, lifetime)
    elif pending and pending.kind != kind:
        raise RefusedError(
            "another rotation is unfinished",
            hint=f"run `{rotation.finishing_command(keyring)}` first",
        )
    elif pending and (kind != "certificates" or _covers(keyring, processes)):
        run.progress.note(
            "going on with the keys that are under way; if those leaked, run it again"
        )
        return keyring
    if kind == "certificates":
        return rotation.begin_certificates(keyring, lifetime, processes)
    if kind == "tokens":
        return rotation.begin_tokens(keyring)
    if kind == "encryption":
        return rotation.begin_encryption(keyring)
    return rotation.begin_authorities(keyring, lifetime, duration_of(settings.authority_lifetime))


def _covers(keyring: Keyring, processes: Collection[str]) -> bool:
    """Whether the latest issuance, which is the unfinished one, is of all that is asked for."""
    latest = max((each.issued_at for each in keyring.renewals.values()), default=None)
    renewed = {name for name, each in keyring.renewals.items() if each.issued_at == latest}
    return not renewed or bool(processes and renewed >= {*processes})


def _expired(what: str, remedy: RotationKind) -> RefusedError:
    return RefusedError(f"{what} expired", hint=f"run `{rotation.COMMANDS[remedy]}`")


def _unfinished(error: LbforgeError, step: Rotation) -> LbforgeError:
    """Never a refusal: the state has moved on."""
    return LbforgeError(
        error.message,
        details=[*error.details, *filter(None, [error.hint])],
        hint=f"the rotation is unfinished; `{rotation.COMMANDS[step.kind]}` goes on with it",
    )
