# A valid file with the keys that are checked against others.
kubernetes_version: v1.34.3
nodes:
- address: 192.0.2.1
  internal_address: 192.0.2.101
  hostname_override: a
  user: u
  role: [etcd, controlplane]
  labels: {a: b}
  taints:
  - {key: k, effect: NoExecute}
- address: 192.0.2.2
  user: u
  role: [worker]
bastion_host: {address: 192.0.2.3, user: u}
control_plane_endpoint:
  provider: vrrp
  host: 192.0.2.4
  ip_family: ipv4
  vrrp: {router_id: '3'}
load_balancer:
  pools:
  - name: p
    addresses: [192.0.2.16/28, '2001:db8::/64', 192.0.2.40-192.0.2.41]
    auto_assign: 'true'
  vip_configmap: a/b
  watch_namespace: a
  ingress_status:
  - class_name: c
    namespace: n
    selector: {a: b}
ingress:
  provider: traefik
  address: 192.0.2.17
  pool: p
  extra_args: {a: b}
  tolerations:
  - {key: a, operator: Equal, value: b}
network: {mtu: '1400'}
dns:
  provider: coredns
  stubdomains:
    a.b: [192.0.2.9]
monitoring:
  provider: metrics-server
  options: {v: '2'}
authentication:
  strategy: x509|webhook
  webhook: {config_file: 'clusters: [a]

      users: []

      '}
certificates: {lifetime: 48h}
images:
  source: upstream
  versions: {etcd: 3.6.4, runc: 1.4.4}
system_images: {etcd: 'r.example.com/etcd:3.6.4-0', kubernetes: 'r.example.com/k:v1.34.3', coredns: 'c/d:1',
  metrics_server: 'm/s:1', pod_infra_container: pause}
private_registries:
- url: r.example.com/x
  user: u
  password: p
  is_default: 'true'
  mirrors: ['http://m.example.com']
proxy:
  url: p.example.com:3128
  user: u
  password: p
  no_proxy: [a.b]
services:
  etcd:
    version: 3.6.4
    extra_args: {quota-backend-bytes: '8000000000'}
    extra_env: [ETCD_A=b]
    extra_binds: ['/a/:/b/:ro,z']
    backup_config:
      encrypt_to: none
      s3backupconfig: {bucket_name: b, access_key: a, secret_key: s}
  kube-api:
    service_cluster_ip_range: 10.96.0.0/16,fd00:43::/112
    always_pull_images: 'true'
    extra_binds: ['/k:/k']
    extra_args_array:
      feature-gates: [A=true]
    audit_log:
      configuration:
        policy:
          rules:
          - level: None
            verbs: [get]
            resources:
            - {group: a}
    event_rate_limit:
      enabled: 'true'
      configuration:
        limits:
        - {type: Server, qps: '1', burst: '1'}
    admission_configuration:
      plugins:
      - name: X
        configuration: {a: b}
    secrets_encryption_config:
      enabled: 'true'
      unencrypted: [a]
      custom_config:
        resources:
        - resources: [secrets]
          providers:
          - kms: {apiVersion: v2, name: k, endpoint: 'unix:///k/s'}
          - aescbc:
              keys:
              - {name: k, secret: aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa}
  kube-controller:
    cluster_cidr: 10.42.0.0/16,fd00:42::/56
    service_cluster_ip_range: 10.96.0.0/16,fd00:43::/112
    extra_args: {node-cidr-mask-size-ipv6: '72'}
    extra_env: [A=]
  kubelet:
    cluster_domain: c.local
    cluster_dns_server: 10.96.0.20
    extra_args: {cluster-domain: c.local}
    extra_binds: ['/a:/b']
    extra_env: ['B= c ']
  kubeproxy:
    extra_args: {proxy-mode: iptables}
    extra_binds: ['/a:/b']
