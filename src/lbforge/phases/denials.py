"""Telling the API servers whom to turn away. It restarts nothing, and works with the API down."""

import json
from collections.abc import Iterator

from lbforge.cluster.run import Run
from lbforge.errors import LbforgeError
from lbforge.hosts.docker import containers, files
from lbforge.hosts.host import Host
from lbforge.kube.apply import describe
from lbforge.kube.client import Object
from lbforge.parallel import run_each
from lbforge.plan.diff import Observed
from lbforge.services import apiserver, kubelet
from lbforge.services.api import access, authorization
from lbforge.services.api.denials import Denials, denials_of
from lbforge.state.model import State
from lbforge.waiting import wait_until

# A server that misses the change of its file looks again within a minute.
RELOAD_SECONDS = 75
_DIRECTORY = f"{apiserver.NAME}/live"
_RENAME = 'cd /mnt && for file; do mv -f "$file.new" "$file"; done'


def pending_denials(run: Run) -> list[str]:
    return [_title(name) for name in run.hosts if _stale_lists(run, run.state, name)]


def publish_denials(run: Run) -> None:
    """Those of the stored state: what this run only wants may yet be refused."""
    stored, hosts = run.stored, _observed_hosts(run)
    if stored is None:
        return

    def publish(name: str) -> None:
        run.check_lock()
        run.progress.host(name, "updating the list of those who are denied")
        _replace_files(run, hosts[name], due[name])
        if _reads_list(run.observed[name]):
            _await_reload(run, hosts[name], _denials(stored))
        run.objects.append(_title(name))

    due = {name: found for name in hosts if (found := _stale_lists(run, stored, name))}
    run_each(publish, due)
    run.look_again(due)


def confirm_denials(run: Run) -> list[str]:
    """Asks every API server, whichever run wrote its file. Returns those that read no list."""
    hosts = _observed_hosts(run)
    servers = [name for name in hosts if apiserver.NAME in run.observed[name].containers]
    readers = [name for name in servers if _reads_list(run.observed[name])]
    run_each(lambda name: _await_reload(run, hosts[name], _denials(run.state)), readers)
    return [name for name in servers if name not in readers]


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


def _observed_hosts(run: Run) -> dict[str, Host]:
    hosts = run.session.former.hosts | run.hosts
    return {name: host for name, host in hosts.items() if name in run.observed}


def _reads_list(seen: Observed) -> bool:
    server = seen.containers.get(apiserver.NAME)
    return server is not None and authorization.FLAG in " ".join(server["Config"]["Cmd"])


def _stale_lists(run: Run, state: State, host: str) -> dict[str, bytes]:
    """The files of a host that do not deny what the state does, each as it should be."""
    due = {}
    for path, (content, _) in run.observed[host].files.items():
        directory, _, name = path.rpartition("/")
        if directory == _DIRECTORY and name.endswith(".json"):
            try:
                wanted = authorization.amended(content, _denials(state))
            except ValueError:  # It was cut short.
                wanted = authorization.rewritten(run.cluster, name, _denials(state)) or content
            if wanted != content:
                due[name] = wanted
    return due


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
