apiVersion: kubeadm.k8s.io/v1beta4
kind: JoinConfiguration
discovery:
  bootstrapToken: {apiServerEndpoint: "$FIRST:6443", token: sealed.0123456789abcdef, unsafeSkipCAVerification: true}
nodeRegistration:
  criSocket: unix://$SOCKET
  kubeletExtraArgs: [{name: node-ip, value: $SECOND}]
  ignorePreflightErrors: [SystemVerification]
