apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  strategy: {rollingUpdate: {maxUnavailable: 0}}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      nodeSelector: {kubernetes.io/hostname: second}
      terminationGracePeriodSeconds: 6
      containers:
      - name: web
        image: $BUSYBOX
        # As a container's first process it ignores SIGTERM, and so serves until kube-proxy has dropped it.
        command: [sh, -c, "echo $VERSION >/var/www/index.html; exec httpd -f -h /var/www"]
        env: [{name: VERSION, value: one}]
        readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 10}
---
apiVersion: v1
kind: Pod
metadata: {name: client}
spec:
  nodeName: first
  containers:
  - name: client
    image: $BUSYBOX
    command: [sh, -c, "until wget -qO /dev/null web; do sleep 1; done 2>&-; while :; do timeout 10 wget -qO- web || echo lost; sleep 0.1; done"]
