package apiserver_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
)

var listedTasks = flag.Int("tasks", 3000, "how many tasks TestAListOfTasksStreams lists")

func proxyTo(t *testing.T, leader http.Handler) httputil.ReverseProxy {
	return httputil.ReverseProxy{
		Rewrite:   func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", "leader" },
		Transport: httptest.NewTestServer(t, leader).Client().Transport,
	}
}

func TestARelayedWatchEndsAfterAWholeEvent(t *testing.T) {
	proxy := proxyTo(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"type":"ADDED","object":{"metadata":{"name":"large"},"spec":"%0100000d"}}`+"\n"+`{"type":"MODI`, 0)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}))
	changes := caller{t: t, handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { apiserver.Relay(proxy, w, r) })}.watch(workloads + "?")
	changes.next("ADDED large")
	changes.ends()
}

// A server that relays a watch must not wait for ever on its reader, nor end a watch that is only quiet.
func TestStalledWatcherIsCutOffByARelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		proxy := proxyTo(t, c.handler)
		relay, ended := c, make(chan struct{}, 2)
		relay.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() { ended <- struct{}{} }()
			apiserver.Relay(proxy, w, r)
		})
		defer stallWatch(t, relay.handler).Close()
		prompt := relay.watch(workloads + "?")
		c.create("first", "", "")
		prompt.next("ADDED first")
		time.Sleep(time.Minute)
		if len(ended) != 1 {
			t.Fatalf("%d watches have ended, want the stalled one", len(ended))
		}
		c.create("later", "", "")
		prompt.next("ADDED later")
	})
}

// sink is a response that calls a function with each write.
type sink struct {
	httptest.ResponseRecorder
	write func([]byte)
}

func (s *sink) Write(data []byte) (int, error) {
	s.write(data)
	return len(data), nil
}

// A watcher that keeps reading, but more slowly than the state changes, is told to list again.
func TestSlowWatcherFallsOutOfTheWindow(t *testing.T) {
	c := newCaller(t)
	since := c.get(workloads).version()
	c.create("first", "", "")
	var got bytes.Buffer
	slow := &sink{write: func(data []byte) {
		if got.Len() == 0 && len(data) > 0 {
			c.create("second", "", "")
			c.Restore()
		}
		got.Write(data)
	}}
	c.handler.ServeHTTP(slow, httptest.NewRequest(http.MethodGet, workloads+"?watch=true&resourceVersion="+since, nil))
	changes := feed{t, json.NewDecoder(&got)}
	changes.next("ADDED first")
	changes.next("ERROR <nil>").has("object.code", "410")
	changes.ends()
}

// withTasks starts a workload with this many tasks on n1.
func (c caller) withTasks(name string, count int) {
	c.create(name, "", `,"replicas":`+strconv.Itoa(count))
	starts := make([]fsm.Start, count)
	for i := range starts {
		starts[i] = fsm.Start{Index: int32(i), Node: "n1"}
	}
	c.Start(name, starts...)
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAListOfTasksStreams(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.withTasks("web", *listedTasks)
	before, size, writes := liveHeap(), 0, 0
	var held int64
	out := &sink{write: func(data []byte) {
		if size, writes = size+len(data), writes+1; writes%(*listedTasks/500) == 1 {
			held = max(held, liveHeap()-before)
		}
	}}
	c.handler.ServeHTTP(out, httptest.NewRequest(http.MethodGet, tasks, nil))
	t.Logf("%d tasks: %d bytes in %d writes, holding at most %d", *listedTasks, size, writes, held)
	if size < *listedTasks*500 || size/writes > 128<<10 || held > 1<<20 {
		t.Error("the list is not streamed whole")
	}
}

// Each task that is tested against a selector costs allocations, so their number shows a scan.
func TestSelectorsOnWorkloadAndNodeUseAnIndex(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.AddNode("n2")
	c.withTasks("many", 2000)
	c.create("one", "", "")
	c.Start("one", fsm.Start{Node: "n2"})
	for _, path := range []string{tasks, group + "/tasks"} {
		for query, indexed := range map[string]bool{
			"fieldSelector=spec.node%3Dn2": true, "fieldSelector=spec.workload%3Done": true, "labelSelector=berth.dev/workload%3Done": true,
			"labelSelector=berth.dev/workload!%3Dmany": false,
		} {
			c.get(path+"?"+query).has("items.*.spec.workload", "[one]")
			if allocations := testing.AllocsPerRun(1, func() { c.get(path + "?" + query) }); allocations < 1000 != indexed {
				t.Errorf("%s?%s makes %.0f allocations", path, query, allocations)
			}
		}
	}
}
