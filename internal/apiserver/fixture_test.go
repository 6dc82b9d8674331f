package apiserver_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

const (
	group     = "/apis/berth.dev/v1"
	workloads = group + "/namespaces/default/workloads"
	tasks     = group + "/namespaces/default/tasks"
	commits   = group + "/namespaces/default/commits"
	secrets   = "/api/v1/namespaces/default/secrets"
	events    = "/api/v1/namespaces/default/events"

	merge     = "Content-Type: application/merge-patch+json"
	jsonPatch = "Content-Type: application/json-patch+json"
	strategic = "Content-Type: application/strategic-merge-patch+json"
	apply     = "Content-Type: application/apply-patch+yaml"
	asYAML    = "Content-Type: application/yaml"
	asTable   = "Accept: application/json;as=Table;v=v1;g=meta.k8s.io,application/json"
)

// caller sends requests as one user.
type caller struct {
	*apitest.Cluster
	t       *testing.T
	handler http.Handler
}

func newCaller(t *testing.T) caller {
	cluster := apitest.New(t)
	return caller{cluster, t, cluster.Handler(apitest.Admin)}
}

func (c caller) as(user apiserver.User) caller { return caller{c.Cluster, c.t, c.Handler(user)} }

type answer struct {
	t      *testing.T
	code   int
	header http.Header
	text   string
}

// do sends a request such as "GET /api".
func (c caller) do(request, body string, headers ...string) answer {
	method, path, _ := strings.Cut(request, " ")
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	w := httptest.NewRecorder()
	c.handler.ServeHTTP(w, r)
	return answer{c.t, w.Code, w.Header(), w.Body.String()}
}

func (c caller) get(path string, headers ...string) answer {
	c.t.Helper()
	return c.do("GET "+path, "", headers...).is(200)
}

// workload takes further members of the metadata and of the spec, each with its leading comma.
func workload(name, metadata, spec string) string {
	return fmt.Sprintf(`{"apiVersion":"berth.dev/v1","kind":"Workload","metadata":{"name":%q%s},"spec":{"command":["true"]%s}}`, name, metadata, spec)
}

func (c caller) create(name, metadata, spec string) answer {
	c.t.Helper()
	return c.do("POST "+workloads, workload(name, metadata, spec)).is(201)
}

func (a answer) is(code int) answer {
	a.t.Helper()
	if a.code != code {
		a.t.Fatalf("got %d, want %d: %.500s", a.code, code, a.text)
	}
	return a
}

// at prints the value at a dotted path. A * maps the rest of the path over a list.
func (a answer) at(path string) string {
	a.t.Helper()
	var value any
	if err := json.Unmarshal([]byte(a.text), &value); err != nil {
		a.t.Fatalf("%v: %.500s", err, a.text)
	}
	return fmt.Sprint(dig(value, strings.Split(path, ".")))
}

func dig(value any, path []string) any {
	if len(path) == 0 {
		return value
	}
	switch value := value.(type) {
	case map[string]any:
		return dig(value[path[0]], path[1:])
	case []any:
		if i, err := strconv.Atoi(path[0]); err == nil && i < len(value) {
			return dig(value[i], path[1:])
		}
		all := []any{}
		for _, item := range value {
			all = append(all, dig(item, path[1:]))
		}
		return all
	}
	return nil
}

func (a answer) has(path, want string) answer {
	a.t.Helper()
	if got := a.at(path); got != want {
		a.t.Fatalf("%s is %s, want %s: %.900s", path, got, want, a.text)
	}
	return a
}

func (a answer) mentions(text string) answer {
	a.t.Helper()
	if !strings.Contains(a.text, text) {
		a.t.Fatalf("no %q in %.900s", text, a.text)
	}
	return a
}

func (a answer) version() string { return a.at("metadata.resourceVersion") }

// feed is an open watch.
type feed struct {
	t     *testing.T
	lines *json.Decoder
}

// watch works inside a synctest bubble, where its timers run on the fake clock.
func (c caller) watch(path string, headers ...string) feed {
	c.t.Helper()
	server := httptest.NewTestServer(c.t, c.handler)
	request, _ := http.NewRequestWithContext(c.t.Context(), http.MethodGet, "http://berth"+path+"&watch=true", nil)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	response, err := server.Client().Do(request)
	if err != nil || response.StatusCode != http.StatusOK {
		c.t.Fatal(response, err)
	}
	c.t.Cleanup(func() { response.Body.Close() })
	return feed{c.t, json.NewDecoder(response.Body)}
}

// next expects an event such as "ADDED web", or "BOOKMARK <nil>".
func (f feed) next(want string) answer {
	f.t.Helper()
	var line json.RawMessage
	if err := f.lines.Decode(&line); err != nil {
		f.t.Fatalf("want %s: %v", want, err)
	}
	event := answer{t: f.t, text: string(line)}
	if got := event.at("type") + " " + event.at("object.metadata.name"); got != want {
		f.t.Fatalf("want %s, got %.500s", want, line)
	}
	return event
}

func (f feed) ends() {
	f.t.Helper()
	var line json.RawMessage
	if err := f.lines.Decode(&line); err != io.EOF {
		f.t.Fatalf("want the end, got %s %v", line, err)
	}
}
