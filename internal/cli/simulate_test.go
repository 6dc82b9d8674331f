package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const simulatedCluster = `
apiVersion: berth.dev/v1
kind: Node
metadata: {name: n1}
status:
  factsExpireAt: "2027-01-04T12:00:00Z"
  inventory: {memory: 7680Mi, gpus: [{index: 0, model: T4}]}
---
apiVersion: berth.dev/v1
kind: Workload
metadata: {name: encoder}
spec:
  command: [encode]
  replicas: 3
  resources: {memory: 4Gi, gpu: {share: 0.25}, ports: [{name: http}]}
`

func runSimulate(t *testing.T, input string, args ...string) (code int, stdout, stderr string) {
	var out, errs bytes.Buffer
	code = Run(t.Context(), append([]string{"simulate", "-f", "-"}, args...), strings.NewReader(input), &out, &errs)
	return code, out.String(), errs.String()
}

func TestSimulatePrintsATable(t *testing.T) {
	code, got, stderr := runSimulate(t, simulatedCluster, "--now", "2027-01-04T11:00:00Z")
	want := `WORKLOAD   INDEX   NODE   GPUS   PORTS        DEVICES
encoder    0       n1     0      http=20000   -

encoder: indexes 1 to 2 do not fit.
  memory: fails on 1 node
  Nearest miss: n1 has 3.5Gi free, needs 4Gi.

1 task placed, 2 not.
`
	if diff := cmp.Diff(want, got); code != 0 || diff != "" {
		t.Errorf("exit %d: %s\n%s", code, stderr, diff)
	}
}

func TestSimulatePrintsJSON(t *testing.T) {
	code, stdout, stderr := runSimulate(t, simulatedCluster, "--now", "2027-01-04T12:00:00Z", "-o", "json")
	var got struct {
		Placements []struct{}
		Unplaced   []struct{ Reasons map[string]int }
	}
	if err := json.Unmarshal([]byte(stdout), &got); code != 0 || err != nil {
		t.Fatalf("exit %d: %s, %v", code, stderr, err)
	}
	if got.Placements == nil || len(got.Unplaced) != 3 || !cmp.Equal(got.Unplaced[2].Reasons, map[string]int{"facts_expired": 1}) {
		t.Error(stdout)
	}
}

func TestSimulateRefusesBadInputByName(t *testing.T) {
	for _, c := range [][3]string{
		{"memory: 4Gi", "memory: -4Gi", "spec.resources.memory"},
		{"memory: 4Gi", "memory: 99Ei", "spec.resources.memory"},
		{"share: 0.25", "share: 1.5", "spec.resources.gpu.share"},
		{"{index: 0, model: T4}", "{index: 0}, {index: 0}", "status.inventory.gpus[1].index"},
		{"{name: http}", "{name: a, port: 80}, {name: b, port: 80}", "spec.resources.ports[1]"},
		{"replicas: 3", "placement: {nodeSelector: 'zone in ('}", "spec.placement.nodeSelector"},
		{"replicas: 3", "replica: 3", "spec.replica"},
	} {
		code, stdout, stderr := runSimulate(t, strings.Replace(simulatedCluster, c[0], c[1], 1))
		if code != exitFailed || stdout != "" || !strings.Contains(stderr, c[2]) {
			t.Errorf("%s: exit %d, printed %q and %q", c[1], code, stdout, stderr)
		}
	}
	if code, _, stderr := runSimulate(t, simulatedCluster, "--now", "noon"); code != exitUsage || !strings.Contains(stderr, "--now") {
		t.Errorf("a bad time: exit %d, printed %q", code, stderr)
	}
}
