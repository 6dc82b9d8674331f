package api

import (
	"encoding/base64"
	"math"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"
)

// check validates an object of this kind, named "it", whose other fields are the YAML given.
func check(t *testing.T, kind Kind, text string) field.ErrorList {
	t.Helper()
	obj := kind.Resource().New()
	obj.SetName("it")
	if kind.Resource().Namespaced {
		obj.SetNamespace(DefaultNamespace)
	}
	if workload, ok := obj.(*Workload); ok {
		workload.Spec.Command = []string{"app"}
	}
	if err := yaml.UnmarshalStrict([]byte(text), obj); err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	Default(obj)
	return Validate(obj)
}

func wantOneError(t *testing.T, errs field.ErrorList, input, path, advice string) {
	t.Helper()
	if len(errs) != 1 || errs[0].Field != path || !strings.Contains(errs[0].Error(), advice) {
		t.Errorf("%.200s\n got: %v\nwant: one error at %s with %q", input, errs, path, advice)
	}
}

var (
	someHash   = strings.Repeat("aB", 32)
	someSigner = base64.StdEncoding.EncodeToString(make([]byte, 32))
)

func TestValidWorkloads(t *testing.T) {
	for _, spec := range []string{
		"",
		"replicas: 0, resources: {cpu: 0m, memory: 0Mi}",
		"replicas: 1000000, resources: {cpu: 0.5, memory: 0.1Gi, capacity: 2.5, gpu: {share: 0.001, models: [H100 80GB HBM3]}}",
		"resources: {memory: 1e9, ports: [{name: a, port: 53}, {name: b, port: 53, protocol: udp}, {name: c}]}, ready: {http: {port: c, path: '/up?a=1'}}",
		"mode: Batch, restart: {policy: OnFailure, maxRetries: 3, backoff: {first: 1m}}, schedule: {cron: 30 2 * * *, timeZone: Europe/Paris}",
		"mode: PerNode, env: {BERTH_CONFIG: a, PORT_X: b, log.level: c}, files: {.rc: a, conf/a..b: b}, secretEnv: {URL: db/url}",
		"placement: {nodeSelector: 'zone in (a,b),!slow', prefer: [{nodeSelector: a=b, weight: -100}], labels: ['role:a'], gang: true, sticky: true}",
		"artifact: {url: 'https://example.com/a', sha256: " + someHash + ", signer: " + someSigner + ", signature: " + base64.StdEncoding.EncodeToString(make([]byte, 64)) + "}",
	} {
		if errs := check(t, KindWorkload, "spec: {"+spec+"}"); len(errs) > 0 {
			t.Errorf("%s: %v", spec, errs)
		}
	}
}

func TestInvalidWorkloads(t *testing.T) {
	artifact := "artifact: {url: 'http://a/b', sha256: " + someHash
	for _, test := range []struct{ spec, path, advice string }{
		{"command: []", "command", "list the program"},
		{`command: [a, "b\0"]`, "command[1]", "NUL"},
		{"command: [a, " + strings.Repeat("x", MaxArgumentBytes+1) + "]", "command[1]", "Too long"},
		{"mode: service", "mode", `"Service"`},
		{"replicas: 1000001", "replicas", "0 to 1000000"},
		{"env: {A=B: c}", "env[A=B]", "letters"},
		{"env: {BERTH_INDEX: a}", "env[BERTH_INDEX]", "berth sets"},
		{"env: {PORT_A_B: a}, resources: {ports: [{name: a-b}]}", "env[PORT_A_B]", "berth sets"},
		{"env: {A: b}, secretEnv: {A: c/d}", "secretEnv[A]", "keep one"},
		{"secretEnv: {A: db}", "secretEnv[A]", "db/url"},
		{"secrets: [../a]", "secrets[0]", "RFC 1123"},
		{"files: {a/../../b: c}", "files[a/../../b]", "inside the task's directory"},
		{"mode: Batch, schedule: {cron: '@every 0s'}", "schedule.cron", "above zero"},
		{"mode: Batch, schedule: {cron: '@every -5m'}", "schedule.cron", "above zero"},
		{"files: {/etc/a: c}", "files[/etc/a]", "inside the task's directory"},
		{"files: {a: b, a/c/d: e}", "files[a/c/d]", "both a file and a directory"},
		{"files: {a: " + strings.Repeat("x", MaxDataBytes) + "}", "files", "Too long"},
		{"user: a b", "user", "Unix user"},
		{"workingDir: srv", "workingDir", "absolute"},
		{"artifact: {url: 'file:///a', sha256: " + someHash + "}", "artifact.url", "http or https"},
		{"artifact: {url: 'http://a/b'}", "artifact.sha256", "64 hex"},
		{artifact + ", signer: " + someSigner + "}", "artifact.signature", "64 bytes"},
		{"resources: {cpu: -1}", "resources.cpu", "negative"},
		{"resources: {cpu: 500M}", "resources.cpu", "500m"},
		{"resources: {memory: 512m}", "resources.memory", "512Mi"},
		{"resources: {memory: 4GB}", "resources.memory", "suffix"},
		{"resources: {memory: 0.5}", "resources.memory", "0.5Gi"},
		{"resources: {memory: 9Ei}", "resources.memory", "at most"},
		{"resources: {capacity: 1e300}", "resources.capacity", "from 0"},
		{"resources: {gpu: {share: 1.5}}", "resources.gpu.share", "0.001 to 1"},
		{"resources: {gpu: {count: 0}}", "resources.gpu.count", "from 1"},
		{"resources: {ports: [{port: 80}]}", "resources.ports[0].name", "name the port"},
		{"resources: {ports: [{name: a-b}, {name: a_b}]}", "resources.ports[1].name", "PORT_A_B"},
		{"resources: {ports: [{name: a, port: 80}, {name: b, port: 80, protocol: tcp}]}", "resources.ports[1].port", "80/tcp"},
		{"resources: {capabilities: [{name: a, count: 0}]}", "resources.capabilities[0].count", "from 1"},
		{"placement: {nodeSelector: 'a in b'}", "placement.nodeSelector", "label selector"},
		{"placement: {prefer: [{nodeSelector: a=b}]}", "placement.prefer[0].weight", "1 to 100"},
		{"placement: {performance: {capability: fps}}", "placement.performance.capability", "perf."},
		{"mode: PerNode, placement: {gang: true}", "placement.gang", "PerNode"},
		{"mode: PerNode, placement: {sticky: true}", "placement.sticky", "PerNode"},
		{"mode: Batch, restart: {policy: Always}", "restart.policy", "OnFailure"},
		{"mode: Batch, restart: {maxRetries: 2}", "restart.policy", "OnFailure"},
		{"restart: {backoff: {first: 1m, max: 1s}}", "restart.backoff.max", "at least"},
		{"timeout: 1d", "timeout", "48h"},
		{"stop: {grace: -1s}", "stop.grace", "negative"},
		{"stop: {signal: TERM}", "stop.signal", "SIGTERM"},
		{"ready: {}", "ready", "exactly one"},
		{"ready: {tcp: {port: '80'}}, resources: {ports: [{name: http}]}", "ready.tcp.port", "such as http"},
		{"ready: {tcp: {port: a}}, resources: {ports: [{name: a, protocol: udp}]}", "ready.tcp.port", "udp"},
		{"ready: {http: {port: a, path: up}}, resources: {ports: [{name: a}]}", "ready.http.path", "/healthz"},
		{"mode: Batch, update: {strategy: Handover}", "update.strategy", "needs a Service"},
		{"placement: {gang: true}, update: {strategy: Cutover}", "update.strategy", "not a gang"},
		{"after: [it]", "after[0]", "itself"},
		{"schedule: {cron: '@daily'}", "schedule", "mode: Batch"},
		{"mode: Batch, schedule: {cron: '61 * * * *'}", "schedule.cron", "61"},
		{"mode: Batch, schedule: {cron: '@daily', timeZone: Mars/Base}", "schedule.timeZone", "Mars/Base"},
	} {
		wantOneError(t, check(t, KindWorkload, "spec: {"+test.spec+"}"), test.spec, "spec."+test.path, test.advice)
	}
}

func TestInvalidObjects(t *testing.T) {
	for _, test := range []struct {
		kind               Kind
		text, path, advice string
	}{
		{KindWorkload, "metadata: {name: " + strings.Repeat("a", 64) + "}", "metadata.name", "63"},
		{KindNamespace, "metadata: {name: ''}", "metadata.name", "a name"},
		{KindCommit, "spec: {workloads: [{name: a, spec: {command: [a]}}, {name: a, spec: {command: [a]}}]}", "spec.workloads[1].name", "Duplicate"},
		{KindCommit, "spec: {workloads: [{name: a, spec: {}}]}", "spec.workloads[0].spec.command", "Required"},
		{KindNode, "spec: {utilizationCap: 80}", "spec.utilizationCap", "0 to 1"},
		{KindNode, "spec: {trust: full}", "spec.trust", "pinned"},
		{KindNode, "status: {inventory: {gpus: [{index: 1}, {index: 1}]}}", "status.inventory.gpus[1].index", "Duplicate"},
		{KindNode, "status: {inventory: {reserved: {ports: ['80', 80/TCP]}}}", "status.inventory.reserved.ports[1]", "Duplicate"},
		{KindNode, "status: {inventory: {reserved: {ports: [0/tcp]}}}", "status.inventory.reserved.ports[0]", "8080/tcp"},
		{KindNode, "status: {inventory: {reserved: {gpus: [{share: 2}]}}}", "status.inventory.reserved.gpus[0].share", "0 to 1"},
		{KindRevocation, "spec: {type: signer, value: acme}", "spec.value", "public key"},
		{KindRevocation, "spec: {value: a}", "spec.type", "Required"},
		{KindTask, "spec: {workload: a}", "spec.node", "Required"},
		{KindSecret, "stringData: {a/b: c}", "data", "file name"},
	} {
		wantOneError(t, check(t, test.kind, test.text), test.text, test.path, test.advice)
	}
}

func TestValidateFacts(t *testing.T) {
	facts := &Facts{Address: "192.0.2.7", Inventory: Inventory{Capacity: math.NaN()}}
	wantOneError(t, ValidateFacts(facts), "NaN", "inventory.capacity", "from 0")
}

func TestARevokedHashHasOneSpelling(t *testing.T) {
	workload := &Workload{Spec: WorkloadSpec{Artifact: &Artifact{SHA256: someHash}}}
	revocation := &Revocation{Spec: RevocationSpec{RevokeArtifact, strings.ToUpper(someHash)}}
	Default(workload)
	Default(revocation)
	if workload.Spec.Artifact.SHA256 != revocation.Spec.Value {
		t.Errorf("%s escapes the revocation of %s", workload.Spec.Artifact.SHA256, revocation.Spec.Value)
	}
}
