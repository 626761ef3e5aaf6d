package network

import (
	"fmt"
	"testing"

	"github.com/containernetworking/cni/libcni"
)

func TestBridgesOfAConfig(t *testing.T) {
	for plugin, want := range map[string]string{
		`"type":"bridge","isGateway":true`:                        "[{cni0 cni0}]",
		`"type":"bridge","bridge":"pods","isDefaultGateway":true`: "[{pods pods}]",
		`"type":"bridge","isGateway":true,"vlan":7`:               "[{cni0 cni0.7}]",
		`"type":"bridge","bridge":"br0"`:                          "[{br0 }]",
		`"type":"bridge","bridge":"e+","isGateway":true`:          "[]",
		`"type":"bridge","bridge":"a -j ACCEPT"`:                  "[]",
		`"type":"flannel","bridge":"cni0","isGateway":true`:       "[]",
	} {
		list, err := libcni.NetworkConfFromBytes([]byte(`{"name":"net","plugins":[{` + plugin + `}]}`))
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(bridgesOf(list)); got != want {
			t.Errorf("%s: got %s, want %s", plugin, got, want)
		}
	}
}
