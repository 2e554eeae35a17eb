"""Docker's image calls. The SDK's own lift their timeouts and overlook errors in the stream."""

import json
import re
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import docker
import docker.auth
import docker.errors
import docker.utils
import requests
import urllib3

from lbforge.config.image_names import ImageName
from lbforge.errors import LbforgeError
from lbforge.hosts.docker.containers import TEMPORARY_LABEL
from lbforge.hosts.docker.tarstream import as_stream
from lbforge.images import digests
from lbforge.images.catalog import ARCHITECTURES
from lbforge.images.files import CHUNK
from lbforge.images.recorded_digests import Standing

# Docker is silent while it unpacks or commits a large layer on a slow disk.
SILENCE = 600
DEADLINE = 3600
_LOCAL_ANSWER = 2
_EXPORTED = ("Entrypoint", "Env", "StopSignal", "User", "WorkingDir")
_MACHINES = {"x86_64": "amd64", "aarch64": "arm64"}
_FAILURES = (
    docker.errors.DockerException,
    json.JSONDecodeError,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    OSError,
)


@dataclass(frozen=True)
class Engine:
    name: str
    api: docker.APIClient
    arch: str
    images: frozenset[str]
    standing: Standing = Standing.SERVER
    """The workstation's own Docker is trusted as much as any host."""


@contextmanager
def local_engine() -> Iterator[Engine | None]:
    """The workstation's own Docker (DOCKER_HOST or the default socket), if it answers promptly."""
    try:
        settings = docker.utils.kwargs_from_env()
        # The SDK's ssh:// transport has no timeout, and what it reaches is not local.
        remote = str(settings.get("base_url")).startswith("ssh://")
        api = None if remote else docker.APIClient(timeout=_LOCAL_ANSWER, **settings)
    except _FAILURES:
        api = None
    if api is None:
        yield None
        return
    with api:
        api.timeout = 60
        try:
            engine = describe("local Docker", api)
        except LbforgeError:
            engine = None
        yield engine if engine and engine.arch in ARCHITECTURES else None


def describe(name: str, api: docker.APIClient) -> Engine:
    with _explained(f"{name} does not answer"):
        machine = api.info()["Architecture"]
        tags = frozenset(tag for image in api.images() for tag in image.get("RepoTags") or ())
    return Engine(name, api, _MACHINES.get(machine, machine), tags)


def has_image(engine: Engine, reference: str) -> bool:
    return image_id(engine, reference) is not None


def image_id(engine: Engine, reference: str) -> str | None:
    found = _inspect(engine, reference)
    return None if found is None else str(found.get("Id"))


def digest_of(engine: Engine, reference: str) -> str | None:
    """None also if a layer's archive is missing, as Docker then shows no layers or settings."""
    found = _inspect(engine, reference)
    return digests.of_inspected(found) if found and found["RootFS"].get("Layers") else None


def tags_of(engine: Engine, reference: str) -> set[str]:
    return set((_inspect(engine, reference) or {}).get("RepoTags") or ())


def _inspect(engine: Engine, reference: str) -> dict[str, Any] | None:
    with _explained(f"{engine.name}: cannot look for {reference}"):
        try:
            return dict(engine.api.inspect_image(reference))  # type: ignore[no-untyped-call]
        except docker.errors.NotFound:
            return None


def pull(engine: Engine, reference: str) -> None:
    hint = "set images.base to a Debian 13 image that this engine has or can pull"
    with _explained(f"{engine.name}: cannot pull {reference}", hint):
        repository, tag = docker.utils.parse_repository_tag(reference)
        registry, _ = docker.auth.resolve_repository_name(repository)
        login = docker.auth.get_config_header(engine.api, registry)
        headers = {"X-Registry-Auth": login} if login else {}
        query = {"fromImage": repository, "tag": tag or "latest"}
        _follow(_request(engine, "POST", "images/create", params=query, headers=headers))


def pull_with(engine: Engine, name: ImageName, login: tuple[str, str] | None) -> None:
    """With this login or none: the workstation's own are not for the hosts."""
    headers = {}
    if login:
        fields = {"username": login[0], "password": login[1], "serveraddress": name.host}
        headers["X-Registry-Auth"] = docker.auth.encode_header(fields)
    with _explained(f"{engine.name}: cannot pull {name}"):
        query = {"fromImage": name.repository, "tag": name.wanted}
        _follow(_request(engine, "POST", "images/create", params=query, headers=headers))


def tag(engine: Engine, reference: str, name: ImageName) -> None:
    with _explained(f"{engine.name}: cannot tag {reference}"):
        engine.api.tag(reference, name.repository, name.wanted)


def build(
    engine: Engine, reference: str, context: Iterable[bytes], arguments: Mapping[str, str]
) -> None:
    query = {
        "t": reference,
        "buildargs": json.dumps(arguments),
        "networkmode": "host",
        "forcerm": "1",
        "version": "1",  # the classic builder; BuildKit needs a gRPC session
    }
    with _explained(f"{engine.name}: cannot build {reference}"):
        _follow(_upload(engine, "build", context, query))


def load(engine: Engine, archive: Iterable[bytes]) -> None:
    with _explained(f"{engine.name}: cannot load images"):
        _follow(_upload(engine, "images/load", archive, {"quiet": "1"}))


def remove(engine: Engine, reference: str) -> None:
    with _explained(f"{engine.name}: cannot remove {reference}"):
        engine.api.remove_image(reference, force=True)


def output_of(engine: Engine, reference: str, arguments: list[str], program: str = "") -> str:
    """What the image's program prints, when it runs briefly and with no network."""
    api = engine.api
    body = {
        "Image": reference,
        "Cmd": arguments,
        "Labels": {TEMPORARY_LABEL: "true"},
        "HostConfig": {"NetworkMode": "none", "LogConfig": {"Type": "json-file"}},
    }
    if program:
        body |= {"Entrypoint": [program], "User": "0:0"}
    with _explained(f"{engine.name}: cannot run {program or 'the program'} in {reference}"):
        container = api.create_container_from_config(body)["Id"]  # type: ignore[no-untyped-call]
        try:
            api.start(container)
            api.wait(container, timeout=SILENCE)
            return api.logs(container).decode(errors="replace")
        finally:
            api.remove_container(container, force=True)


def copy_into(engine: Engine, container: str, directory: str, archive: Iterable[bytes]) -> None:
    with _explained(f"{engine.name}: cannot copy files into a container"):
        path = f"containers/{container}/archive"
        _upload(engine, path, archive, {"path": directory}, method="PUT").close()


@contextmanager
def saving(engine: Engine, reference: str) -> Iterator[IO[bytes]]:
    """The output of `docker save`."""
    failure = f"{engine.name}: cannot copy {reference}"
    with _download(engine, failure, "images/get", names=reference) as archive:
        yield archive


@contextmanager
def exporting(engine: Engine, reference: str) -> Iterator[tuple[dict[str, Any], IO[bytes]]]:
    """What a container inherits from the image but its command, and `docker export`'s files."""
    api, failure = engine.api, f"{engine.name}: cannot export {reference}"
    body = {"Image": reference, "Cmd": ["/never-started"], "Labels": {TEMPORARY_LABEL: "true"}}
    with _explained(failure):
        container = api.create_container_from_config(body)["Id"]  # type: ignore[no-untyped-call]
    try:
        with _explained(failure):
            inherited = api.inspect_container(container)["Config"]
        settings = {name: inherited[name] for name in _EXPORTED if inherited.get(name)}
        with _download(engine, failure, f"containers/{container}/export") as archive:
            yield settings, archive
    finally:
        with _explained(failure):
            api.remove_container(container, force=True, v=True)


@contextmanager
def _download(engine: Engine, failure: str, path: str, **query: str) -> Iterator[IO[bytes]]:
    with _explained(failure):
        response = _request(engine, "GET", path, params=query)

    def chunks() -> Iterator[bytes]:
        with _explained(failure):
            yield from _in_time(response.iter_content(CHUNK))

    with response:
        yield as_stream(chunks())


def _upload(
    engine: Engine,
    path: str,
    archive: Iterable[bytes],
    query: Mapping[str, str],
    method: str = "POST",
) -> requests.Response:
    headers = {"Content-Type": "application/x-tar"}
    return _request(engine, method, path, params=query, data=_in_time(archive), headers=headers)


def _request(engine: Engine, method: str, path: str, **options: Any) -> requests.Response:
    url = f"{engine.api.base_url}/v{engine.api.api_version}/{path}"
    response = engine.api.request(method, url, stream=True, timeout=SILENCE, **options)
    try:
        response.raise_for_status()
    except requests.HTTPError as error:
        docker.errors.create_api_error_from_http_exception(error)
    return response


def _follow(response: requests.Response) -> None:
    """Read a stream of progress to its end. A failure arrives in it, after the status 200."""
    log: deque[str] = deque(maxlen=12)
    with response:
        for text in filter(bytes.strip, _in_time(response.iter_lines(CHUNK))):
            event = json.loads(text)
            if error := event.get("errorDetail", {}).get("message") or event.get("error"):
                raise LbforgeError(error, details=log)
            for line in event.get("stream", "").splitlines():
                line = line.replace("\x1b[91m", "").replace("\x1b[0m", "").strip()
                if line.startswith("Step "):
                    log.clear()
                elif line and not line.startswith(("--->", "Removing intermediate")):
                    log.append(line)


def _in_time(chunks: Iterable[bytes]) -> Iterator[bytes]:
    deadline = time.monotonic() + DEADLINE
    for chunk in chunks:
        if time.monotonic() > deadline:
            raise LbforgeError(f"not finished after {DEADLINE} s")
        yield chunk


@contextmanager
def _explained(failure: str, hint: str = "") -> Iterator[None]:
    try:
        yield
    except LbforgeError as error:
        if type(error) is not LbforgeError:
            raise  # the connection's own errors name the host, and callers tell them apart
        message = f"{failure}: {error.message}"
        raise LbforgeError(message, details=error.details, hint=error.hint or hint) from error
    except _FAILURES as error:
        # The libraries quote the URL, whose query may hold a proxy's password.
        reason = getattr(error, "explanation", None) or re.sub(r"\?\S*", "", str(error))
        raise LbforgeError(f"{failure}: {reason}", hint=hint) from error
