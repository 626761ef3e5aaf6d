package testnode

import (
	"fmt"
	"os"
)

// layerScript adds layers to a saved image, and loads it again. A build would take a container for each.
const layerScript = `cd "$1"; mkdir layers
docker export "$(docker create --cidfile id ` + Busybox + `)" >0.tar; docker rm --volumes "$(cat id)" >/dev/null
for i in $(seq "$3"); do touch layers/$i; tar -cf $i.tar --no-recursion layers layers/$i; done
list() { for i in $(seq 0 "$1"); do printf '"%s"\n' "$($2 $i.tar)"; done | paste -sd,; }
digest() { echo sha256:$(sha256sum "$1" | cut -d' ' -f1); }
echo '{"architecture": "'$(docker version -f '{{.Server.Arch}}')'", "os": "linux", "config": {"Env": ["PATH=/bin:/usr/bin"]},
  "rootfs": {"type": "layers", "diff_ids": ['$(list "$3" digest)']}}' >config.json
echo '[{"Config": "config.json", "RepoTags": ["'$2':latest"], "Layers": ['$(list "$3" echo)']}]' >manifest.json
tar -c *.tar *.json | docker load --quiet`

// LayeredImage makes an image of Busybox and count more layers, each with one file in /layers, and returns its id.
func LayeredImage(t T, name string, count int) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "layers")
	Must(t, err)
	Command(t, "bash", "-ec", layerScript, "-", dir, name, fmt.Sprint(count))
	return Docker(t, "image", "inspect", "--format", "{{.Id}}", name)
}
