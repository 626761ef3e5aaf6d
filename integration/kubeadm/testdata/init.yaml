apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: sealed.0123456789abcdef}]
patches: {directory: /run/patches}
localAPIEndpoint: {advertiseAddress: $FIRST}
nodeRegistration:
  criSocket: unix://$SOCKET
  taints: []
  kubeletExtraArgs: [{name: node-ip, value: $FIRST}]
  ignorePreflightErrors: [SystemVerification]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
# Without a version, kubeadm asks the internet for one.
kubernetesVersion: $VERSION
etcd: {local: {imageTag: 3.4.16}}
dns: {imageTag: tested}
networking: {podSubnet: 10.244.0.0/16}
# The default folders of volume plugins are under /usr, which is the host's.
controllerManager:
  extraArgs: [{name: flex-volume-plugin-dir, value: /var/lib/volume-plugins}, {name: leader-elect, value: "false"}]
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
volumePluginDir: /var/lib/volume-plugins
# The default needs CAP_SYS_RESOURCE.
oomScoreAdj: $OOM_SCORE
failCgroupV1: false
failSwapOn: false
# The disk is the host's: how full it is must not decide anything.
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
imageGCHighThresholdPercent: 100
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
oomScoreAdj: 0
# Some of these would set sysctls that no namespace covers.
iptables: {localhostNodePorts: false}
conntrack: {maxPerCore: 0, min: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s, udpTimeout: 0s, udpStreamTimeout: 0s}
