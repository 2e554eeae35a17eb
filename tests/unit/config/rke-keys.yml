# Every key of RKE v1.6's cluster file, with its type's zero. Blocks that are Kubernetes objects,
# a cloud's or a vendor's own are not spelled out. A list of blocks has one item.
x-service: &service
  image: ""
  extra_args: {}
  extra_args_array: {}
  extra_binds: []
  extra_env: []
  win_extra_args: {}
  win_extra_args_array: {}
  win_extra_binds: []
  win_extra_env: []
x-ssh: &ssh
  address: ""
  port: ""
  user: ""
  ssh_agent_auth: false
  ssh_key: ""
  ssh_key_path: ""
  ssh_cert: ""
  ssh_cert_path: ""
x-placement: &placement {options: {}, node_selector: {}, tolerations: [], update_strategy: null}
nodes:
- <<: *ssh
  nodeName: ""
  internal_address: ""
  role: []
  hostname_override: ""
  docker_socket: ""
  labels: {}
  taints: [{key: "", value: "", effect: "", timeAdded: null}]
services:
  etcd:
    <<: *service
    external_urls: []
    ca_cert: ""
    cert: ""
    key: ""
    path: ""
    uid: 0
    gid: 0
    snapshot: null
    retention: ""
    creation: ""
    backup_config:
      enabled: null
      interval_hours: 0
      retention: 0
      safe_timestamp: false
      timeout: 0
      s3backupconfig: {access_key: "", secret_key: "", bucket_name: "", region: "", endpoint: "",
        custom_ca: "", folder: ""}
  kube-api:
    <<: *service
    service_cluster_ip_range: ""
    service_node_port_range: ""
    pod_security_policy: false
    pod_security_configuration: ""
    always_pull_images: false
    secrets_encryption_config: {enabled: null, custom_config: null}
    audit_log:
      enabled: null
      configuration: {max_age: 0, max_backup: 0, max_size: 0, path: "", format: "", policy: null}
    admission_configuration: null
    event_rate_limit: {enabled: false, configuration: null}
  kube-controller: {<<: *service, cluster_cidr: "", service_cluster_ip_range: ""}
  scheduler: *service
  kubelet:
    <<: *service
    cluster_domain: ""
    infra_container_image: ""
    cluster_dns_server: ""
    fail_swap_on: false
    generate_serving_certificate: false
  kubeproxy: *service
network:
  <<: *placement
  plugin: ""
  mtu: 0
  calico_network_provider: null
  canal_network_provider: null
  flannel_network_provider: null
  weave_network_provider: null
  aci_network_provider: null
authentication: {strategy: "", sans: [], webhook: {config_file: "", cache_timeout: ""}}
addons: ""
addons_include: []
system_images: {etcd: "", alpine: "", nginx_proxy: "", cert_downloader: "",
  kubernetes_services_sidecar: "", kubedns: "", dnsmasq: "", kubedns_sidecar: "",
  kubedns_autoscaler: "", coredns: "", coredns_autoscaler: "", nodelocal: "", kubernetes: "",
  flannel: "", flannel_cni: "", calico_node: "", calico_cni: "", calico_controllers: "",
  calico_ctl: "", calico_flexvol: "", canal_node: "", canal_cni: "", canal_controllers: "",
  canal_flannel: "", canal_flexvol: "", weave_node: "", weave_cni: "", pod_infra_container: "",
  ingress: "", ingress_backend: "", ingress_webhook: "", metrics_server: "",
  windows_pod_infra_container: "", aci_cni_deploy_container: "", aci_host_container: "",
  aci_opflex_container: "", aci_mcast_container: "", aci_ovs_container: "",
  aci_controller_container: "", aci_gbp_server_container: "", aci_opflex_server_container: ""}
ssh_key_path: ""
ssh_cert_path: ""
ssh_agent_auth: false
authorization: {mode: "", options: {}}
ignore_docker_version: null
enable_cri_dockerd: null
kubernetes_version: ""
private_registries:
- url: ""
  user: ""
  password: ""
  is_default: false
  ecr_credential_plugin: {aws_access_key_id: "", aws_secret_access_key: "", aws_session_token: ""}
ingress:
  <<: *placement
  provider: ""
  extra_args: {}
  dns_policy: ""
  extra_envs: []
  extra_volumes: []
  extra_volume_mounts: []
  http_port: 0
  https_port: 0
  network_mode: ""
  default_backend: null
  default_http_backend_priority_class_name: ""
  nginx_ingress_controller_priority_class_name: ""
  default_ingress_class: null
cluster_name: ""
cloud_provider: {name: "", useInstanceMetadataHostname: null, awsCloudProvider: null,
  azureCloudProvider: null, openstackCloudProvider: null, vsphereCloudProvider: null,
  harvesterCloudProvider: null, customCloudProvider: ""}
prefix_path: ""
win_prefix_path: ""
addon_job_timeout: 0
bastion_host: {<<: *ssh, ignore_proxy_env_vars: false}
monitoring: {<<: *placement, provider: "", replicas: null, metrics_server_priority_class_name: ""}
restore: {restore: false, snapshot_name: ""}
rotate_certificates: {cacertificates: false, services: []}
rotate_encryption_key: false
dns:
  <<: *placement
  provider: ""
  upstreamnameservers: []
  reversecidrs: []
  stubdomains: {}
  nodelocal: {ip_address: "", update_strategy: null, node_selector: {},
    node_local_dns_priority_class_name: ""}
  linear_autoscaler_params: {cores_per_replica: 0, nodes_per_replica: 0, min: 0, max: 0,
    prevent_single_point_failure: false}
upgrade_strategy:
  max_unavailable_worker: ""
  max_unavailable_controlplane: ""
  drain: null
  # RKE gives a 0 here its own meaning, as lbforge does.
  node_drain_input: {force: false, ignore_daemonsets: null, delete_local_data: false,
    grace_period: null, timeout: null}
cri_dockerd_stream_server_address: ""
cri_dockerd_stream_server_port: ""
