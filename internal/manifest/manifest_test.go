package manifest

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"berth.dev/berth/api"
)

const header = "apiVersion: berth.dev/v1\nkind: Workload\nmetadata: {name: web}\nspec:\n"

const clean = header + `  replicas: 10
  command: ["run", "1.10", "no", "0755", "~", "é😀"]
  env: {"VERSION": "1.10", "DEBUG": "no", "EMPTY": ""}
  files: {"a.conf": "one\ntwo\n"}
  placement: {gang: true}
`

func read(text string) ([]Document, error) { return Read([]string{"-"}, strings.NewReader(text), "") }

func mustRead(t *testing.T, text string) []Document {
	t.Helper()
	documents, err := read(text)
	if err != nil {
		t.Fatal(err)
	}
	return documents
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	typed := header + `  replicas: 10
  command: [run, 1.10, no, 0755, ~, é😀]
  env:
    VERSION: 1.10 # a comment
    DEBUG: no
    EMPTY:
  files:
    a.conf: |
      one
      two
  placement: {gang: yes}
  ready:
`
	object := `{"apiVersion": "berth.dev/v1", "kind": "Workload", "metadata": {"name": "web"},
	"spec": {"replicas": 1e1, "command": ["run", 1.10, "no", "0755", "~", "\u00e9\ud83d\ude00"], "ready": null,
	"env": {"VERSION": 1.10, "DEBUG": "no", "EMPTY": ""}, "files": {"a.conf": "one\ntwo\n"}, "placement": {"gang": true}}}`
	utf16 := func(order unicode.Endianness, text string) string {
		encoded, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(text)
		return encoded
	}
	want := mustRead(t, clean)[0].Object
	for name, text := range map[string]string{
		"unquoted":          typed,
		"byte-order mark":   "\ufeff" + typed,
		"CRLF":              strings.ReplaceAll(typed, "\n", "\r\n"),
		"UTF-16LE":          utf16(unicode.LittleEndian, typed),
		"UTF-16BE JSON":     utf16(unicode.BigEndian, object),
		"empty documents":   "# top\n---\n---\n" + typed + "---\n# nothing\n...\n",
		"JSON":              object,
		"joined files":      "\ufeff# one\r\n\ufeff---\r\n\ufeff" + typed,
		"version directive": "%YAML 1.2\n---\n" + typed,
		"array":             "[" + object + "]",
		"List":              `{"apiVersion": "v1", "kind": "List", "items": [` + object + "]}",
		"typed list": `{"apiVersion": "berth.dev/v1", "kind": "WorkloadList", "metadata": {"resourceVersion": "7"}, "items": [` +
			strings.Replace(object, `"apiVersion": "berth.dev/v1", "kind": "Workload",`, "", 1) + "]}",
		"anchors and merges": header + `  <<: [{replicas: 10}, {replicas: 3, placement: {gang: true}}]
  command: [run, &v 1.10, no, 0755, ~, é😀]
  env: {DEBUG: no, <<: {VERSION: *v, DEBUG: yes, EMPTY: ""}}
  files: {a.conf: "one\ntwo\n"}
`,
	} {
		t.Run(name, func(t *testing.T) {
			documents := mustRead(t, text)
			if len(documents) != 1 {
				t.Fatalf("got %d documents", len(documents))
			}
			if diff := cmp.Diff(want, documents[0].Object); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestErrorsNameLineFieldAndCause(t *testing.T) {
	const start = header + "  command: [run]\n"
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d, ", i-1), 8))
	}
	for _, test := range []struct{ text, want string }{
		{start + "  replcas: 2", `<stdin>:6: Workload "web": spec.replcas: unknown field; did you mean "replicas"?`},
		{start + "  cpu: 2", `spec.cpu: unknown field; it belongs under "resources"`},
		{start + "  stop: {image: x}", "spec.stop.image: unknown field; the fields here are signal, delay, grace"},
		{start + "  command: [b]", `:6: Workload "web": spec.command: duplicate key, first on line 5`},
		{start + "  env:\n    A: 1\n    A: 2", `:8: Workload "web": spec.env[A]: duplicate key`},
		{start + "  replicas: three", `spec.replicas: must be a whole number, not "three"`},
		{start + "  replicas: 1.5", "must be a whole number"},
		{start + "  replicas: 010", "leading zero"},
		{start + "  replicas: 4294967297", "spec.replicas: 4294967297 is out of range"},
		{start + "  replicas: 1e30", "out of range"},
		{start + "  resources: {capacity: NaN}", "spec.resources.capacity: must be a number"},
		{start + "  resources:\n    cpu: 1\n    memory: 512m", `:8: Workload "web": spec.resources.memory: Invalid value: "512m"`},
		{start + "  resources:\n    ports:\n    - name: a\n    - name: b\n      port: 70000", `:10: Workload "web": spec.resources.ports[1].port`},
		{start + "  files:\n    a: x\n    ../b.c: y", `:8: Workload "web": spec.files[../b.c]`},
		{start + "  placement: {gang: maybe}", "must be true or false"},
		{start + "  placement: {nodeSelector: {zone: a}}", "a selector in one text"},
		{start + "  env: [A=1]", "spec.env: must be a mapping"},
		{start + "  env: {A: !Ref b}", ":6: YAML tags are not supported"},
		{start + "  after: &x [*x]", "inside its own anchor"},
		{start + "  <<: 3", ":6: a mapping has one << key"},
		{start + "\treplicas: 1", "line 6 is indented with a tab"},
		{"kind:\u00a0Workload\nspec: {}", "line 1 has a no-break space"},
		{start + "  user: caf\xe9 x\n", ":6: not valid YAML or JSON"},
		{start + "---\n" + start, `:7: Workload "web": metadata.name: duplicate of the one at <stdin>:1`},
		{header + "  command: sleep 1", "spec.command: must be a list"},
		{header + "  command: [test, !, -f, x]", "starts with !"},
		{header + "  replicas: 1", `:4: Workload "web": spec.command: Required value`},
		{"kind: Workload", "apiVersion: must be berth.dev/v1 for a Workload"},
		{"apiVersion: v1\nkind: workload", `:2: kind: unknown kind "workload"; did you mean "Workload"?`},
		{"apiVersion: v1", "kind: is missing"},
		{"kind: List\nitems: 3", ":2: items: must be a list"},
		{"// exported\n{\n\"kind\": \"List\"}", "the comment on line 1 must start with #"},
		{header + "  replicas:3\n  command: [run]", "line 5 needs a space after the colon"},
		{header + "  replicas:3\n\n  command: [run]", "line 5 needs a space after the colon"},
		{start + "  workingDir:/srv\n  user: a", "line 6 needs a space after the colon"},
		{start + "  replicas:3\n", "line 6 needs a space after the colon"},
		{start + "  image: nginx", `spec.image: unknown field; a workload runs one program on the host: give its "command"`},
		{start + "  readinessProbe: {}", `use "ready" (see docs/from-kubernetes.md)`},
		{"apiVersion: batch/v1\nkind: Job", ":2: kind: berth has no Job; write a Workload with mode: Batch"},
		{"hello", "a document must be a mapping"},
		{"apiVersion: v1\nkind: Namespace\nmetadata:\n  name: a\n  labels:\n    a: b\n    c: d e", `:7: Namespace "a": metadata.labels`},
		{"{\"apiVersion\": \"v1\", \"kind\": \"Namespace\",\n\"metadata\": {\"name\": \"a\",\n\"name\": \"b\"}}", `:3: Namespace "a": metadata.name: duplicate key`},
		{`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a", "labels": {"a": null}}}`, "not null"},
		{`{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "a"}`, "not valid YAML or JSON"},
		{"apiVersion: berth.dev/v1\nkind: Task\nmetadata: {name: t}\nspec: {workload: w, node: n}\nstatus: {phase: running}", "status.attempt"},
		{strings.Repeat("[", 100_000), "max depth of 64"},
		{"a: " + strings.Repeat("[", MaxDepth+1) + strings.Repeat("]", MaxDepth+1), "depth of 64"},
		{bomb, "aliases expand past the limit"},
	} {
		if _, err := read(test.text); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%.200q\n got: %v\nwant: %s", test.text, err, test.want)
		}
	}
}

func TestMemoryWithNoUnitIsASlip(t *testing.T) {
	for resources, want := range map[string]string{
		"memory: 512":       `<stdin>:7: Workload "web": spec.resources.memory: Invalid value: "512": is counted in bytes: add a suffix, as in 512Mi`,
		"gpu: {memory: 16}": `:7: Workload "web": spec.resources.gpu.memory`,
		"memory: 0":         "<nil>",
		"memory: 512Ki":     "<nil>",
		"memory: 536870912": "<nil>",
	} {
		if err := CheckToStore(mustRead(t, header+"  command: [run]\n  resources:\n    "+resources)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestErrorsNeverHoldSecretData(t *testing.T) {
	for _, body := range []string{
		"data: {a: hunter2!}", "data: hunter2", "stringData: {a: [hunter2]}", "stringData: {a: *hunter2}", "stringData: {a: !hunter2 }",
		"stringData: {a: &hunter2 }", "stringData: {a=hunter2}", "stringData: {a: \"hunter2}", "immutable: hunter2",
	} {
		_, err := read("apiVersion: v1\nkind: Secret\nmetadata: {name: s}\n" + body)
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestReadsWhatTheServerWrites(t *testing.T) {
	want := mustRead(t, clean+`status: {observedGeneration: 2, desired: 1, lastScheduleTime: 2027-01-04 12:00:00+00:00}
---
apiVersion: v1
kind: Secret
metadata: {name: s, namespace: other}
stringData: {key: 007}
---
apiVersion: berth.dev/v1
kind: Task
metadata: {name: web-0-1}
spec: {workload: web, node: n1, gpus: [0], ports: {http: 80}, fencingToken: 18446744073709551615}
status:
  observedGeneration: 1
  phase: running
  attempt: 1
  conditions: [{type: Reconciled, status: True, reason: Accepted, observedGeneration: 1, lastTransitionTime: 2027-01-04T12:00:00Z}]
`)
	if got := want[1].Object.(*api.Secret); string(got.Data["key"]) != "007" || got.Namespace != "other" {
		t.Errorf("got %+v", got)
	}
	for _, marshal := range []func(any) ([]byte, error){json.Marshal, yaml.Marshal} {
		for _, document := range want {
			text, err := marshal(document.Object)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(document.Object, mustRead(t, string(text))[0].Object); diff != "" {
				t.Error(diff)
			}
		}
	}
}

func writeFile(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestDirectory(t *testing.T) {
	dir := t.TempDir()
	if _, err := Read([]string{dir}, nil, ""); err == nil {
		t.Error("a directory without manifests was accepted")
	}
	writeFile(t, dir, "b.YML", clean)
	writeFile(t, dir, "a.json", `{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "prod"}}`)
	writeFile(t, dir, "README.md", "not a manifest")
	writeFile(t, dir, "._b.yaml", "\x00\x05")
	documents, err := Read([]string{dir}, nil, "prod")
	if err != nil || len(documents) != 2 || documents[0].Kind != api.KindNamespace || documents[1].Object.GetNamespace() != "prod" {
		t.Fatalf("got %v, %v", documents, err)
	}
	huge := writeFile(t, dir, "huge.yaml", "")
	for size, want := range map[int64]string{MaxFileBytes + 1: "limit of 256 MiB", MaxYAMLBytes + 1: "limit of 64 MiB"} {
		if err := os.Truncate(huge, size); err != nil {
			t.Fatal(err)
		}
		if _, err := Read([]string{dir}, nil, ""); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v", err)
		}
	}
}

func TestInventory(t *testing.T) {
	dir := t.TempDir()
	got, err := ReadInventory(writeFile(t, dir, "i.yaml", "cpu: 32\ngpus: []\nreserved: {ports: [8080]}\n"))
	want := &InventoryFile{
		api.Inventory{CPU: "32", Reserved: api.Reserved{Ports: []string{"8080"}}},
		map[string]bool{"cpu": true, "gpus": true, "reserved": true},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Error(err, diff)
	}
	for text, want := range map[string]string{
		"gpus:\n- index: 0\n- index: 0": "i.yaml:3: gpus[1].index: Duplicate value",
		"":                              "the inventory is empty",
		"cpus: 2":                       `i.yaml:1: cpus: unknown field; did you mean "cpu"?`,
		"cpu: 1\n---\ncpu: 2":           "i.yaml:3: an inventory is one document",
	} {
		if _, err := ReadInventory(writeFile(t, dir, "i.yaml", text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(clean)
	f.Add("kind: List\nitems: [&a {apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: YQ==}}, {<<: *a}]")
	f.Add(`{"apiVersion": "berth.dev/v1", "kind": "NodeList", "items": [{"metadata": {"name": "n"}, "status": {"load": 0.5}}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		documents, _ := read(text)
		for _, document := range documents {
			if _, err := json.Marshal(document.Object); err != nil {
				t.Errorf("%s cannot be sent: %v", document, err)
			}
		}
	})
}

func BenchmarkRead10000NodesAndWorkloads(b *testing.B) {
	var items []string
	for i := range 10_000 {
		items = append(items,
			fmt.Sprintf(`{"apiVersion": "berth.dev/v1", "kind": "Node", "metadata": {"name": "n%d", "labels": {"zone": "a"}}, "status": {"liveness": "alive",
"inventory": {"cpu": "32", "memory": "128Gi", "gpus": [{"index": 0, "model": "T4", "memory": "16Gi"}, {"index": 1, "model": "T4", "memory": "16Gi"}]}}}`, i),
			fmt.Sprintf(`{"apiVersion": "berth.dev/v1", "kind": "Workload", "metadata": {"name": "w%d"}, "spec": {"command": ["true"], "resources": {"cpu": "500m"}}}`, i))
	}
	list := `{"apiVersion": "v1", "kind": "List", "items": [` + strings.Join(items, ",") + "]}"
	for name, text := range map[string]string{"JSON": list, "YAML": "---\n" + list} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if _, err := read(text); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
