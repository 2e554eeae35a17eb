"""The `control_plane_endpoint.service` block."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from lbforge.config.parse import fields as f
from lbforge.config.parse import values
from lbforge.config.parse.fields import one_of
from lbforge.config.parse.problems import quote
from lbforge.config.parse.section import Section

OWN_PREFIX = "lbforge.io/"
AVI_ADDRESS = "ako.vmware.com/load-balancer-ip"
AVI_INFRA_SETTING = "aviinfrasetting.ako.vmware.com/name"
METALLB_ADDRESSES = ("metallb.io/loadBalancerIPs", "metallb.universe.tf/loadBalancerIPs")


def _api_version(text: str) -> str:
    if not re.fullmatch(r"([a-z0-9.-]+/)?v[a-z0-9]+", text):
        raise ValueError(f"{quote(text)} is not an API version such as cluster.x-k8s.io/v1beta1")
    return text


def _annotation_key(text: str) -> str:
    key = values.label_key(text)
    if key.startswith(OWN_PREFIX):
        raise ValueError(f"annotations under {OWN_PREFIX} are lbforge's own")
    return key


_AnnotationKey = Annotated[str, AfterValidator(_annotation_key)]


class Owner(Section):
    api_version: Annotated[str, AfterValidator(_api_version)]
    """The owner's API version, such as `cluster.x-k8s.io/v1beta1`."""
    kind: Annotated[str, Field(min_length=1)]
    """Its kind."""
    name: Annotated[str, Field(min_length=1)]
    """Its name. It must exist, in the Service's namespace or cluster-wide."""


class ServiceEndpoint(Section):
    kubeconfig: f.LocalPath
    """The management cluster's kubeconfig."""
    context: str | None = None
    """The context to use. Default: the one that is current when the Service is first made."""
    namespace: Annotated[str, AfterValidator(values.namespace)]
    """The Service's namespace, which must exist."""
    annotations: dict[_AnnotationKey, f.Argument] = Field(default_factory=dict)
    """More annotations for the Service."""
    address_annotation: _AnnotationKey | None = None
    """An annotation that asks the controller for an address. Default: the preset's."""
    preset: Annotated[Literal["avi"], one_of("avi")] | None = None
    """`avi` sets what the Avi Kubernetes Operator needs."""
    avi_infra_setting: f.DnsName | None = None
    """An AviInfraSetting for the Service, which must exist. Needs `preset: avi`."""
    owner: Owner | None = None
    """An object in the management cluster to name as the Service's owner."""
    backend_address: Annotated[
        Literal["address", "internal_address"], one_of("address", "internal_address")
    ] = "address"
    """Which address of each control-plane host the load balancer connects to."""
    endpoints: bool | None = None
    """Keep an Endpoints object beside the EndpointSlice. Default: only with `preset: avi`."""
    timeout: Annotated[int, Field(ge=1)] = 120
    """Seconds to wait for the controller."""

    @property
    def address_key(self) -> str | None:
        return self.address_annotation or (AVI_ADDRESS if self.preset == "avi" else None)

    @property
    def keeps_endpoints(self) -> bool:
        return self.preset == "avi" if self.endpoints is None else self.endpoints

    def check(self) -> None:
        if self.avi_infra_setting and self.preset != "avi":
            raise ValueError("avi_infra_setting needs `preset: avi`")
        if AVI_INFRA_SETTING in self.annotations:
            raise ValueError(f"give {AVI_INFRA_SETTING} as avi_infra_setting, not as an annotation")
        for key in self.annotations.keys() & {self.address_key, AVI_ADDRESS, *METALLB_ADDRESSES}:
            raise ValueError(
                f"the annotation {key} asks for an address; give that as "
                "control_plane_endpoint.host, and the annotation's name as address_annotation"
            )
