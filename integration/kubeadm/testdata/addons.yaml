# There is no resolver to forward to, and this CoreDNS predates some of kubeadm's settings.
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    .:53 {
      errors
      health
      ready
      kubernetes cluster.local in-addr.arpa
    }
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: flannel, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: flannel}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: flannel, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: flannel, namespace: kube-system}
data:
  net-conf.json: '{"Network": "10.244.0.0/16", "Backend": {"Type": "vxlan"}}'
  10-flannel.conflist: |
    {"name": "flannel", "cniVersion": "0.3.1", "plugins": [
      {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
      {"type": "portmap", "capabilities": {"portMappings": true}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: flannel, namespace: kube-system}
spec:
  selector: {matchLabels: {app: flannel}}
  template:
    metadata: {labels: {app: flannel}}
    spec:
      serviceAccountName: flannel
      hostNetwork: true
      tolerations: [{operator: Exists}]
      initContainers:
      - name: install
        image: registry.k8s.io/flannel:tested
        command: [sh, -ec, "cp /flannel /opt/cni/bin; cp /etc/kube-flannel/10-flannel.conflist /etc/cni/net.d"]
        volumeMounts:
        - {name: config, mountPath: /etc/kube-flannel}
        - {name: plugins, mountPath: /opt/cni/bin}
        - {name: networks, mountPath: /etc/cni/net.d}
      containers:
      - name: flannel
        image: registry.k8s.io/flannel:tested
        args: [--kube-subnet-mgr, --ip-masq, --iface=lan]
        securityContext: {capabilities: {add: [NET_ADMIN, NET_RAW]}}
        env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        volumeMounts: [{name: config, mountPath: /etc/kube-flannel}, {name: run, mountPath: /run/flannel}]
      volumes:
      - {name: config, configMap: {name: flannel}}
      - {name: plugins, hostPath: {path: /opt/cni/bin}}
      - {name: networks, hostPath: {path: /etc/cni/net.d}}
      - {name: run, hostPath: {path: /run/flannel}}
