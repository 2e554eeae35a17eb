#!/bin/sh
# Usage: demo.sh LBFORGE DIRECTORY
# Builds a cluster in a lab, and shows a Deployment answering through its Service.
set -eu
lbforge=$1 dir=$2
in_lab() { "$lbforge" lab exec --dir "$dir" -- "$@"; }

"$lbforge" lab up --dir "$dir" --control-planes 3 --workers 2
"$lbforge" up --config "$dir/cluster.yml"
image=$("$lbforge" lab info --dir "$dir" --output json | sed -n 's/.*"workload_image": "\([^"]*\)".*/\1/p')

in_lab kubectl apply --filename - <<YAML
apiVersion: apps/v1
kind: Deployment
metadata: {name: hello}
spec:
  replicas: 2
  selector: {matchLabels: {app: hello}}
  template:
    metadata: {labels: {app: hello}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: $image
          command: [sh, -c, 'echo "Hello from \$(hostname)" >/tmp/index.html; exec httpd -f -p 8080 -h /tmp']
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}
---
apiVersion: v1
kind: Service
metadata: {name: hello}
spec:
  selector: {app: hello}
  ports: [{port: 80, targetPort: 8080}]
YAML
in_lab kubectl rollout status deployment/hello --timeout 180s

printf '\n$ lbforge status\n'
"$lbforge" status --config "$dir/cluster.yml" 2>/dev/null
printf '\n$ kubectl exec deployment/hello -- wget -qO- http://hello\n'
in_lab kubectl exec deployment/hello -- sh -c '
    for try in $(seq 20); do wget -T3 -qO /dev/null http://hello 2>/dev/null && break; sleep 1; done
    for request in 1 2 3 4; do wget -T3 -qO- http://hello || exit; done'

cat <<TEXT

Use the cluster:  $lbforge lab exec --dir $dir -- kubectl get pods --all-namespaces
Cut a host off:   $lbforge lab stop --dir $dir cp1
Take it down:     $lbforge lab down --dir $dir
TEXT
