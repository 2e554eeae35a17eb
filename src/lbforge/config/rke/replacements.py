"""RKE's settings and defaults that have a counterpart in lbforge."""

import math
import re

from lbforge.config import releases
from lbforge.config.image_names import DOCKER_HUB, Location
from lbforge.config.parse import rke_keys as rke
from lbforge.config.parse import values
from lbforge.config.parse.problems import quote
from lbforge.config.rke.conversion import Conversion

VERSION = ("kubernetes_version",)
_IMAGES = ("system_images",)
_PAUSE_IMAGE = ("services", "kubelet", "infra_container_image")
_ETCD = ("services", "etcd")
_HOURS = {"h": 1, "m": 1 / 60, "s": 1 / 3600}


def replace_settings(conversion: Conversion) -> None:
    _images(conversion, all_outdated=_version(conversion))
    _built_in_choices(conversion)
    _metrics(conversion)
    _default_registry(conversion)
    _network_options(conversion)
    _snapshot_schedule(conversion)
    _external_cloud(conversion)
    _unused_bastion(conversion)


def _version(conversion: Conversion) -> bool:
    """Whether the cluster gets another Kubernetes than the file named."""
    written, default = conversion.text(VERSION), releases.DEFAULT_KUBERNETES
    try:
        version = values.kubernetes_version(written)
    except ValueError as error:
        was = str(error) if written else "RKE's default came with its binary"
        conversion.set(VERSION, default, f"set to {default}: {was}")
        conversion.notes.append(f"Check that your workloads use no API that {default} has dropped.")
        return bool(written)
    if "rancher" in written:
        conversion.set(VERSION, version, f"set to {version}, upstream's build and not Rancher's")
    return False


def _images(conversion: Conversion, *, all_outdated: bool) -> None:
    for key in [*conversion.names(_IMAGES), _PAUSE_IMAGE]:
        if re.search(r"(^|/)rancher/", conversion.text(key)):
            conversion.remove(key, "removed; lbforge runs its own images in the place of Rancher's")
        elif all_outdated and conversion.text(key):
            conversion.remove(key, "removed; it was chosen for the old version of Kubernetes")


def _built_in_choices(conversion: Conversion) -> None:
    """Written out even where RKE's default was meant, so that the file says what it gets."""
    has_pool = conversion.get(("load_balancer", "pools"))
    for path, refusals in rke.REFUSED_VALUES.items():
        key = tuple(path.split("."))
        written = conversion.text(key).lower()
        name = written if conversion.get(key) else rke.IMPLIED.get(path, "")
        if not (refusal := refusals.get(name)):
            continue
        if name == "nginx":
            refusal = rke.NGINX_WITH_POOL if has_pool else refusal
            for flag in conversion.names(("ingress", "extra_args")):
                conversion.remove(flag, "removed; it is a flag of nginx's")
        was = name if written else f"RKE's default, {name},"
        conversion.set(key, refusal.successor, f"{was} becomes {refusal.successor}: {refusal.loss}")


def _metrics(conversion: Conversion) -> None:
    if not conversion.get(key := ("monitoring", "provider")):
        message = (
            "set to metrics-server, RKE's default. The nodes pull it from registry.k8s.io, "
            "or from the default registry; where they cannot, set `none`"
        )
        conversion.set(key, "metrics-server", message)


def _default_registry(conversion: Conversion) -> None:
    registries = conversion.get(("private_registries",))
    for index in range(len(registries) if isinstance(registries, list) else 0):
        url, is_default = (("private_registries", index, name) for name in ("url", "is_default"))
        if conversion.text(is_default).lower() in rke.TRUE and _is_docker_hub(conversion.text(url)):
            conversion.remove(is_default, "removed; Docker Hub does not have lbforge's images")


def _is_docker_hub(url: str) -> bool:
    try:
        return not url or Location.parse(url) == Location(DOCKER_HUB)
    except ValueError:
        return False  # The loader reports it.


def _network_options(conversion: Conversion) -> None:
    if conversion.text(("network", "plugin")) != "builtin":
        return
    for key in conversion.names(("network", "options")):
        option, value = str(key[-1]).removeprefix("canal_"), conversion.text(key)
        if option == "flannel_backend_type" and value in ("vxlan", "host-gw"):
            name, value = "backend", value.replace("host-gw", "direct")
        elif option == "flannel_backend_port" and value:
            name = "vxlan_port"
        else:
            continue
        if not conversion.get(("network", name)):
            conversion.remove(key, f"becomes network.{name}: {quote(value)}")
            conversion.set(("network", name), value)


def _snapshot_schedule(conversion: Conversion) -> None:
    creation, retention, backup = ((*_ETCD, n) for n in ("creation", "retention", "backup_config"))
    given = [key for key in (creation, retention) if conversion.text(key)]
    every, age = (
        _hours(conversion.text(creation) or "12h"),
        _hours(conversion.text(retention) or "72h"),
    )
    if conversion.get(backup):
        message = "removed; backup_config takes its place"
    elif given and every and age:
        interval, count = f"{every:.6g}", str(math.ceil(round(age / every, 6)))
        message = f"becomes backup_config, with {count} snapshots kept, {interval} hours apart"
        conversion.set(backup, {"interval_hours": interval, "retention": count})
    else:
        return
    for key in given:
        conversion.remove(key, message)


def _hours(duration: str) -> float:
    """Of a duration as Go writes it, such as 1h30m, else 0."""
    piece = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([hms])"
    if not re.fullmatch(f"(?:{piece})+", duration):
        return 0
    return sum(float(number) * _HOURS[unit] for number, unit in re.findall(piece, duration))


def _external_cloud(conversion: Conversion) -> None:
    if conversion.text(name := ("cloud_provider", "name")) == "external":
        conversion.remove(name, "becomes the kubelet's flag `cloud-provider: external`")
        conversion.set(("services", "kubelet", "extra_args", "cloud-provider"), "external")


def _unused_bastion(conversion: Conversion) -> None:
    bastion = ("bastion_host",)
    if conversion.names(bastion) and not conversion.get((*bastion, "address")):
        conversion.remove(bastion, "removed; with no address, RKE did not use it")
