package web

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

// fixture is one user's dashboard of a test cluster.
type fixture struct {
	*apitest.Cluster
	*Dashboard
	t testing.TB
}

func newFixture(t testing.TB, user apiserver.User) *fixture {
	cluster := apitest.New(t)
	c := client.ForConfig(client.Config{Servers: []string{"test"}, Dial: func(context.Context, string, string) (net.Conn, error) {
		near, far := net.Pipe()
		context.AfterFunc(t.Context(), func() { far.Close() })
		apiserver.ServeConn(far, cluster.Handler(user))
		return near, nil
	}})
	dashboard, err := Listen(c, 0)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = dashboard.Serve(t.Context()) }()
	return &fixture{cluster, dashboard, t}
}

// send makes a request with headers given as names and values in turn.
func (f *fixture) send(method, path, body string, headers ...string) *http.Response {
	f.t.Helper()
	request, _ := http.NewRequestWithContext(f.t.Context(), method, "http://"+f.listener.Addr().String()+path, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { response.Body.Close() })
	return response
}

// expect is send for an answer that ends. It checks the code, and returns the body.
func (f *fixture) expect(code int, method, path, body string, headers ...string) string {
	f.t.Helper()
	response := f.send(method, path, body, headers...)
	defer response.Body.Close()
	if response.StatusCode != code {
		f.t.Fatalf("%s %s %q: got %s, want %d", method, path, headers, response.Status, code)
	}
	text, _ := io.ReadAll(response.Body)
	return string(text)
}

// entry is the body with which a browser trades the present link.
func (f *fixture) entry() string {
	_, key, _ := strings.Cut(f.Link(&url.URL{Path: "/"}), "?key=")
	return `{"key": "` + key + `"}`
}

// signIn returns the value of the Authorization header.
func (f *fixture) signIn() string {
	f.t.Helper()
	var s session
	if err := json.Unmarshal([]byte(f.expect(http.StatusOK, "POST", "/api/session", f.entry())), &s); err != nil {
		f.t.Fatal(err)
	}
	return "Bearer " + s.Token
}

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

// populate adds nodes, of which every fourth has eight GPUs, and workloads of 200 running tasks, spread unevenly.
func (f *fixture) populate(nodes, workloads int) {
	for i := range nodes {
		facts := api.Facts{Inventory: api.Inventory{CPU: "64", Memory: "256Gi"}}
		for gpu := int32(0); i%4 == 0 && gpu < 8; gpu++ {
			facts.Inventory.GPUs = append(facts.Inventory.GPUs, api.GPU{Index: gpu, Model: "A10", Memory: "24Gi"})
		}
		data, _ := json.Marshal(facts)
		f.Apply(&fsm.Command{Enrol: &fsm.Enrol{Name: nodeName(i), NodeID: nodeName(i), Trust: api.TrustPaired}})
		f.Apply(&fsm.Command{Nodes: []fsm.NodeUpdate{{Name: nodeName(i), ID: nodeName(i), Presence: fsm.Presence{Liveness: api.Alive}, Facts: data, Sequence: 1}}})
	}
	for w := range workloads {
		starts := make([]fsm.Start, 200)
		for i := range starts {
			starts[i] = fsm.Start{Index: int32(i), Node: nodeName((w*len(starts) + i) % nodes)}
		}
		workload := &api.Workload{Namespace: api.DefaultNamespace, Name: fmt.Sprint("app-", w), Spec: api.WorkloadSpec{
			Command: []string{"app"}, Replicas: new(int32(len(starts))),
			Resources: api.ResourceRequest{CPU: api.MilliCores(int64(300 + 120*(w%25))), Memory: "4Gi"},
		}}
		api.Default(workload)
		put := fsm.NewPut(workload)
		put.Create = true
		f.Apply(&fsm.Command{Put: put})
		for _, task := range f.Start(workload.Name, starts...) {
			f.Ready(task)
		}
	}
}
