"""`cert rotate` and `encrypt rotate-key`. Each step is saved, and then rolled out as `up` would."""

from collections.abc import Collection
from dataclasses import replace

from lbforge.cluster import guards
from lbforge.cluster.begin import begin
from lbforge.cluster.connection import existing_state, open_session
from lbforge.cluster.desired.model import Desired
from lbforge.cluster.kubeconfig import working_grants
from lbforge.cluster.lock import cluster_lock
from lbforge.cluster.observed import Observed
from lbforge.cluster.snapshot_uploads import require_safe_schedule
from lbforge.commands.converge import take_over
from lbforge.commands.request import DeclinedError, Outcome, Request
from lbforge.commands.up import UP
from lbforge.config.addons import read_addons
from lbforge.config.model import ClusterConfig
from lbforge.engine.effects import Effects, effects_of
from lbforge.engine.etcd.restore_marker import require_no_restore
from lbforge.engine.runner import run
from lbforge.engine.steps import Step
from lbforge.errors import LbforgeError, RefusedError
from lbforge.phases.encryption.rotation import RenewTokens, RewriteSecrets, SaveKeys
from lbforge.phases.membership.same_members import SameMembers
from lbforge.phases.snapshots.inputs import publish_snapshot_inputs
from lbforge.pki import rotation
from lbforge.pki.encryption import Encryption
from lbforge.pki.keyring import Keyring, Rotation, RotationKind, now
from lbforge.progress import Progress
from lbforge.services.api.encryption import FLAG
from lbforge.services.components import ON_ETCD_HOSTS
from lbforge.state.model import State

_SIGNING_FLAG = "service-account-signing-key-file"


ROTATION_STEP = (SameMembers(), SaveKeys(), *UP, RenewTokens(), RewriteSecrets())


def rotate(
    config: ClusterConfig,
    request: Request,
    progress: Progress,
    kind: RotationKind,
    processes: Collection[str] = (),
) -> Outcome:
    addons, done, confirm = read_addons(config), list[Step](), request.allow_outages
    require_safe_schedule(config)
    _require_ours_to_rotate(existing_state(config), kind)
    if config.services.etcd.is_external and {*ON_ETCD_HOSTS} & {*processes}:
        raise RefusedError(
            "this cluster's etcd is external, and so are its certificates",
            hint="to renew the API servers' client certificate, change services.etcd.cert and "
            "services.etcd.key, and run `lbforge up`",
        )
    with (
        open_session(config, request.transport, progress) as session,
        cluster_lock(session, request.command) as lock,
    ):
        with effects_of(begin(session), lock) as effects:
            require_no_restore(effects.seen.hosts)
            _require_ready(effects.want, effects.seen, kind)
            keyring = _first_keyring(effects.want, progress, kind, processes)
            granted = working_grants(effects.want.state)
            if effects.want.state.keyring.first_expiry() <= now():
                # `up` refuses expired certificates, so no refusal may keep the new ones from it.
                _save(effects, keyring)
        while step := keyring.rotation:
            progress.phase(f"Rotating: {rotation.TITLES[step]}")
            want, observer = begin(session, keyring=keyring)
            with effects_of((request.applied_to(want, addons), observer), lock) as effects:
                try:
                    take_over(effects)
                    run(ROTATION_STEP, effects, confirm)
                except DeclinedError:
                    raise
                except LbforgeError as error:
                    has_begun = effects.seen.stored and effects.seen.stored.keyring.rotation
                    raise _unfinished(error, step) if has_begun else error from None
            done, confirm = done + effects.done, None
            keyring = rotation.advance(keyring, config.certificates.lifetime)
        _save(effects, keyring)
        publish_snapshot_inputs(effects)
    for grant in (each for each in granted if each not in working_grants(effects.want.state)):
        progress.warn(f"the kubeconfig of {grant.name} has ended; grant that access again")
    return replace(Outcome.of(effects), steps=done)


def _save(effects: Effects, keyring: Keyring) -> None:
    effects.amend(lambda state: replace(state, keyring=keyring))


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


def _require_ready(want: Desired, seen: Observed, kind: RotationKind) -> None:
    assert seen.stored is not None
    if want.state.software.versions != seen.stored.software.versions:
        raise RefusedError(
            "the file asks for other versions than the cluster runs",
            hint="put the present ones back for the rotation, or upgrade first",
        )
    keyring = want.state.keyring
    in_steps = kind != "certificates" and keyring.authorities_expire() > now()
    if in_steps and (missing := seen.unreachable):
        raise RefusedError(
            "this rotation needs every host:",
            details=dict.fromkeys(map(str, missing.values())),
            hint="bring them back, or remove them from the cluster first",
        )
    if kind == "tokens" and _SIGNING_FLAG in want.config.services.kube_api.flags:
        raise RefusedError(f"services.kube-api sets {_SIGNING_FLAG}, so the key is yours")
    if kind == "encryption" and FLAG in want.config.services.kube_api.flags:
        raise RefusedError(f"services.kube-api sets {FLAG}, so the key is yours")
    if kind == "encryption" and want.state.encryption != Encryption() and not keyring.rotation:
        raise RefusedError(
            "Secrets are not, or not only, encrypted with lbforge's own key",
            hint="put a key with a new name into secrets_encryption_config.custom_config, or "
            "finish a change of that setting, with `lbforge up`",
        )


def _first_keyring(
    want: Desired, progress: Progress, kind: RotationKind, processes: Collection[str]
) -> Keyring:
    keyring, settings = want.state.keyring, want.config.certificates
    lifetime, pending = settings.lifetime, keyring.rotation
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
        progress.note("going on with the keys that are under way; if those leaked, run it again")
        return keyring
    if kind == "certificates":
        return rotation.begin_certificates(keyring, lifetime, processes)
    if kind == "tokens":
        return rotation.begin_tokens(keyring)
    if kind == "encryption":
        return rotation.begin_encryption(keyring)
    return rotation.begin_authorities(keyring, lifetime, settings.authority_lifetime)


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
