"""Telling the API servers whom to turn away. It restarts nothing, and works with the API down."""

import json
from collections.abc import Iterator
from contextlib import suppress

from lbforge.errors import LbforgeError
from lbforge.hosts import containers, files
from lbforge.hosts.host import Host
from lbforge.kube.apply import describe
from lbforge.kube.client import Object
from lbforge.operations.run import Run
from lbforge.parallel import run_each
from lbforge.plan.diff import Observed
from lbforge.services import access, apiserver, authorization, kubelet
from lbforge.services.denials import Denials, denials_of
from lbforge.state.model import State
from lbforge.waiting import wait_until

# A server that misses the change of its file looks again within a minute.
RELOAD_SECONDS = 75
_DIRECTORY = f"{apiserver.NAME}/live"
_RENAME = 'cd /mnt && for file; do mv -f "$file.new" "$file"; done'


def stale_lists(state: State, seen: Observed) -> dict[str, bytes]:
    """The files of a host that do not deny what the state does, each as it should be."""
    denied, due = _denials(state), {}
    for path, (content, _) in seen.files.items():
        directory, _, name = path.rpartition("/")
        is_list = name.startswith(authorization.FILE_PREFIX) and name.endswith(".json")
        if directory == _DIRECTORY and is_list:
            with suppress(ValueError):  # No server runs with a file that is cut short.
                if (wanted := authorization.amended(content, denied)) != content:
                    due[name] = wanted
    return due


def pending_denials(run: Run) -> list[str]:
    return [_title(host) for host in run.hosts if stale_lists(run.state, run.observed[host])]


def publish_denials(run: Run) -> None:
    """Those of the stored state: what this run only wants may yet be refused."""
    stored, hosts = run.stored, run.session.former.hosts | run.hosts
    if stored is None:
        return

    def publish(name: str) -> None:
        run.check_lock()
        run.progress.host(name, "updating the list of those who are denied")
        _replace_files(run, hosts[name], due[name])
        _await_reload(run, hosts[name], _denials(stored))
        run.objects.append(_title(name))

    due = {
        n: found for n in hosts if (found := stale_lists(stored, run.observed.get(n, Observed())))
    }
    run_each(publish, due)
    run.look_again(due)


def revoked_objects(run: Run) -> Iterator[tuple[str, Object]]:
    """What still gives revoked users their roles, as after a restore. By path."""
    for grant in run.state.admissions.grants:
        for path, manifest in access.objects(grant).items() if grant.revoked else ():
            if run.access.kube.find(path):
                yield path, manifest


def delete_revoked_objects(run: Run) -> None:
    for path, manifest in list(revoked_objects(run)):
        run.check_lock()
        run.access.kube.delete(path)
        run.objects.append(f"removal of {describe(manifest)}")


def _denials(state: State) -> Denials:
    return denials_of(state.admissions, state.hosts if state.keyring.supplied else ())


def _title(host: str) -> str:
    return f"list of revoked access and removed hosts on {host}"


def _replace_files(run: Run, host: Host, contents: dict[str, bytes]) -> None:
    """By a rename. Docker deletes a file before it writes it, which ends the server's watch."""
    root = run.session.paths.files
    with_shell = run.observed[host.name].containers.get(kubelet.NAME)
    suffix = ".new" if with_shell else ""
    tree = {f"{_DIRECTORY}/{name}{suffix}": (text, 0o600) for name, text in contents.items()}
    files.write(host, root, tree)
    if with_shell:
        command = ["sh", "-ec", _RENAME, "rename", *contents]
        action, binds = "update the list of denials", [f"{root}/{_DIRECTORY}:/mnt"]
        containers.run_task(host, action, with_shell["Image"], command, Binds=binds)


def _await_reload(run: Run, host: Host, denied: Denials) -> None:
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": denied.witness, "nonResourceAttributes": {"path": "/", "verb": "get"}},
    }
    path, post = "/apis/authorization.k8s.io/v1/subjectaccessreviews", run.access.api_server(host)

    def obstacle() -> str | None:
        try:
            status, answer = post(path, json.dumps(review).encode())
        except LbforgeError:
            return None  # It is down, and reads the file when it starts.
        if status == 201 and json.loads(answer)["status"].get("denied"):
            return None
        return f"see `lbforge logs {host.name} {apiserver.NAME}`"

    if denied:
        failure = f"{host.name}: the API server did not take its new list of denials"
        wait_until(obstacle, seconds=RELOAD_SECONDS, failure=failure)
