package apiserver_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

func TestSelectors(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.AddNode("n2")
	c.create("a", `,"labels":{"tier":"web"}`, `,"replicas":3`)
	c.create("b", `,"labels":{"tier":"db"}`, "")
	c.Ready(c.Start("a", fsm.Start{Node: "n1"}, fsm.Start{Index: 1, Node: "n2"}, fsm.Start{Index: 2, Node: "n1"})[1])
	c.Start("b", fsm.Start{Node: "n1"})

	for query, want := range map[string]string{
		"labelSelector=tier+notin+(db)": "[a]", "labelSelector=!tier": "[]", "labelSelector=": "[a b]", "fieldSelector=": "[a b]",
		"fieldSelector=metadata.name%3Db": "[b]", "fieldSelector=metadata.name!%3Db": "[a]", "fieldSelector=metadata.name%3Dz": "[]",
	} {
		c.get(workloads+"?"+query).has("items.*.metadata.name", want)
	}
	for query, want := range map[string]string{
		"":                                     "a0 a1 a2 b0",
		"fieldSelector=spec.node%3Dn1":         "a0 a2 b0",
		"fieldSelector=spec.workload%3Da":      "a0 a1 a2",
		"labelSelector=berth.dev/workload%3Db": "b0",
		"fieldSelector=status.phase%3Drunning": "a1",
		"fieldSelector=status.phase%3Dpending,status.hasOutcome%3Dfalse": "a0 a2 b0",
		"fieldSelector=spec.node%3Dn1,spec.workload!%3Db":                "a0 a2",
	} {
		for _, path := range []string{tasks, group + "/tasks"} {
			var got []string
			for token := ""; token != "<nil>"; {
				page := c.get(path + "?limit=1&continue=" + token + "&" + query)
				got = append(got, page.at("items.0.spec.workload")+page.at("items.0.spec.index"))
				token = page.at("metadata.continue")
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s?%s: got %v, want %s", path, query, got, want)
			}
		}
	}
	for _, odd := range []string{"", "a+b", "a/b", "~", "aa"} {
		c.get(group+"/tasks?fieldSelector=spec.workload%3D"+odd).has("items", "[]")
	}
	c.get(group+"/namespaces/other/tasks?fieldSelector=spec.node%3Dn1").has("items", "[]")
	c.do("GET "+workloads+"?fieldSelector=spec.node%3Dn1", "").is(400).mentions("metadata.name")
}

// To list them all would take time in the square of their number.
func TestOnlyTheFirstBadValueOfASelectorIsNamed(t *testing.T) {
	c := newCaller(t)
	c.get(workloads + "?labelSelector=" + url.QueryEscape("example.com/a in ( b , c,),d notin (e),f/g"))
	refused := c.do("GET "+workloads+"?labelSelector="+url.QueryEscape("a in (b),c in (d, -first, -second)"), "").is(400).mentions("-first")
	if strings.Contains(refused.text, "-second") {
		t.Error(refused.text)
	}
}

func TestPagesComeFromOneSnapshot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		for _, name := range []string{"a", "c", "d"} {
			c.create(name, "", "")
		}
		first := c.get(workloads+"?limit=1").has("metadata.remainingItemCount", "2")
		c.get(workloads+"?limit=1&continue="+first.at("metadata.continue")).has("metadata.remainingItemCount", "1")
		next := workloads + "?limit=2&continue=" + first.at("metadata.continue")
		c.create("b", "", "")
		c.do("DELETE "+workloads+"/d", "").is(200)
		c.get(next).has("items.*.metadata.name", "[c d]").has("metadata", "map[resourceVersion:"+first.version()+"]")

		time.Sleep(time.Hour)
		c.get(next).has("items.*.metadata.name", "[c d]")
		for _, exact := range []string{"resourceVersionMatch=Exact", "limit=9"} {
			c.get(workloads+"?"+exact+"&resourceVersion="+first.version()).has("items.*.metadata.name", "[a c d]")
		}
		c.get(workloads+"?resourceVersion="+first.version()).has("items.*.metadata.name", "[a b c]")
		c.Restore()
		c.do("GET "+next, "").is(410).has("reason", "Expired")
		c.do("GET "+workloads+"?continue=nonsense", "").is(400)
		c.do("GET "+workloads+"?resourceVersion=9999", "").is(504).mentions("ResourceVersionTooLarge")
	})
}

func TestEveryKindHasATable(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.create("web", "", `,"replicas":2`)
	c.Ready(c.Start("web", fsm.Start{Node: "n1"})[0])
	c.do("POST "+secrets, `{"metadata":{"name":"s"}}`).is(201)
	c.do("POST "+group+"/revocations", `{"metadata":{"name":"r"},"spec":{"type":"package","value":"a"}}`).is(201)
	c.do("POST "+commits, `{"metadata":{"name":"c"},"spec":{"prune":true}}`).is(201)
	c.Events().Record(time.Now(), corev1.ObjectReference{Kind: "Node", Name: "n1"}, "Normal", "Joined", "hello")

	for _, resource := range api.Resources {
		prefix := map[string]string{"": "/api/v1/", api.Group: group + "/"}[resource.Group]
		var table struct {
			ColumnDefinitions []struct{ Name string }
			Rows              []struct{ Cells []string }
		}
		shown := c.get(prefix+resource.Plural, asTable).has("rows.*.object.kind", "[PartialObjectMetadata]")
		if err := json.Unmarshal([]byte(shown.text), &table); err != nil || len(table.Rows[0].Cells) != len(table.ColumnDefinitions) {
			t.Errorf("%s: %v %v", resource.Plural, table, err)
		}
	}
	c.get(workloads+"/web?includeObject=Object", asTable).has("rows.0.cells.2", "1/2").has("rows.0.object.kind", "Workload")
	c.get(group+"/nodes/n1", asTable).mentions(`"n1","alive","paired","8","15.6Gi","-"`)
	c.get(group+"/nodes/n1").has("status.load", fmt.Sprint(apitest.Load))
}

func TestWatchFollowsASelection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		label := func(value string) answer {
			return c.do("PATCH "+workloads+"/web", `{"metadata":{"labels":{"on":"`+value+`"}}}`, merge).is(200)
		}
		start := c.create("web", "", "").version()
		label("yes")
		changes := c.watch(workloads + "?labelSelector=on%3Dyes&timeoutSeconds=60&resourceVersion=" + start)
		changes.next("ADDED web")
		c.create("other", "", "")
		c.do("PATCH "+workloads+"/web", `{"spec":{"replicas":2}}`, merge).is(200)
		changes.next("MODIFIED web").has("object.spec.replicas", "2")
		left := label("no")
		changes.next("DELETED web").has("object.metadata.resourceVersion", left.version())
		changes.ends()
	})
}

func TestWatchStartsWithWhatExists(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		version := c.create("web", "", "").version()
		changes := c.watch(workloads + "?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
		changes.next("ADDED web")
		changes.next("BOOKMARK <nil>").mentions("k8s.io/initial-events-end").has("object.metadata.resourceVersion", version)

		version = c.do("POST "+secrets, `{"metadata":{"name":"s"}}`).is(201).version()
		changes.next("BOOKMARK <nil>").has("object.metadata", "map[resourceVersion:"+version+"]")
		c.watch(workloads+"?resourceVersion=0", asTable).next("ADDED <nil>").has("object.rows.0.cells.0", "web")

		c.Leaderless.Store(true)
		changes.ends()
	})
}

func TestWatchAheadOfTheLeaderMissesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		c.CatchUp = func() {
			c.AddNode("n1")
			c.AddNode("n2")
		}
		enrolled := c.State().View().Revision() + 1
		c.watch(fmt.Sprint(group, "/nodes?timeoutSeconds=9&resourceVersion=", enrolled)).next("MODIFIED n1")
	})
}

func TestWatchOutsideTheWindowExpires(t *testing.T) {
	c := newCaller(t)
	old := c.create("a", "", "").version()
	c.create("b", "", "")
	c.Restore()
	for _, path := range []string{workloads + "?resourceVersion=" + old, workloads + "?resourceVersion=9999", events + "?resourceVersion=" + old} {
		changes := c.watch(path)
		changes.next("ERROR <nil>").has("object.code", "410")
		changes.ends()
	}
}

func TestStalledWatcherIsCutOffAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		handler, ended := c.handler, make(chan struct{})
		c.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(ended)
			handler.ServeHTTP(w, r)
		})
		connection := stallWatch(t, c.handler)
		defer connection.Close()
		c.handler = handler
		prompt := c.watch(workloads + "?")
		for i := range 3 {
			name := "w" + strconv.Itoa(i)
			c.create(name, "", "")
			prompt.next("ADDED " + name)
		}
		<-ended
		time.Sleep(time.Minute)
		c.create("later", "", "")
		prompt.next("ADDED later")
	})
}

func TestEventsOfClients(t *testing.T) {
	c := newCaller(t)
	c.do("POST /api/v1/namespaces", `{"metadata":{"name":"shop"}}`).is(201)
	const path = "/api/v1/namespaces/shop/events"
	changes := c.watch(path + "?fieldSelector=involvedObject.name%3Dweb")
	for _, name := range []string{"db", "web"} {
		c.do("POST "+path, `{"metadata":{"name":"`+name+`"},"involvedObject":{"name":"`+name+`"}}`).is(201)
	}
	c.do("PATCH "+path+"/web", `{"count":2}`, strategic).is(200)
	c.do("DELETE "+path+"/web", "").is(200)
	changes.next("ADDED web")
	changes.next("MODIFIED web").has("object.count", "2")
	changes.next("DELETED web")

	c.do("POST "+path, `{"metadata":{"name":"long"},"message":"`+strings.Repeat("x", 1<<16)+`"}`).is(413)
	c.get(path).has("items.*.metadata.name", "[db]")
	c.do("DELETE /api/v1/namespaces/shop", "").is(200)
	c.get(path).has("items", "[]")
}

func TestLabelsWithOneNameInPrometheusAlwaysGiveOneValue(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.create("web", `,"labels":{"a-b":"1","a.b":"2","a_b":"3"}`, `,"resources":{"ports":[{"name":"http"}]}`)
	c.Ready(c.Start("web", fsm.Start{Node: "n1", Binding: &api.Binding{Ports: map[string]int32{"http": 20000}}})[0])
	for range 20 {
		c.get(group+"/targets").has("0.labels.__meta_berth_label_a_b", "3")
	}
}

func TestLocal(t *testing.T) {
	for request, want := range map[string]bool{
		"GET /apis": true, "GET " + group + "/status": true, "GET " + workloads + "?resourceVersion=0": true,
		"GET " + workloads: false, "GET " + workloads + "?resourceVersion=0&watch=1": false, "GET " + events + "?resourceVersion=0": false,
		"PUT " + workloads + "/a?resourceVersion=0": false, "GET " + tasks + "/a/log?resourceVersion=0": false, "POST " + group + "/tokens": false,
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := apiserver.Local(httptest.NewRequest(method, path, nil)); got != want {
			t.Errorf("%s: got %t", request, got)
		}
	}
}

func TestDiscoveryLeadsToEveryKind(t *testing.T) {
	c := newCaller(t)
	c.get("/version").has("major", "1")
	c.get("/apis").has("groups.0.preferredVersion.groupVersion", api.GroupVersion)
	c.get("/api/v1").has("resources.*.name", "[namespaces secrets events]")
	c.get(group).has("resources.*.name", "[workloads workloads/scale workloads/status tasks commits nodes revocations]").
		has("resources.3.verbs", "[delete deletecollection get list watch]")

	c.get("/openapi/v3").mentions("/openapi/v3" + group)
	document := c.get("/openapi/v3" + group).mentions("Replicas is the number of indexes").mentions(`"required":["command"]`)
	for _, rest := range strings.Split(document.text, `"#/components/schemas/`)[1:] {
		name, _, _ := strings.Cut(rest, `"`)
		document.mentions(`"` + name + `":{`)
	}
}

func TestProtobufBody(t *testing.T) {
	raw, _ := (&api.Namespace{Name: "shop"}).Marshal()
	envelope, _ := (&runtime.Unknown{APIVersion: "v1", Kind: "Namespace", Raw: raw}).Marshal()
	c := newCaller(t)
	const protobuf = "Content-Type: application/vnd.kubernetes.protobuf"
	c.do("POST /api/v1/namespaces", "k8s\x00"+string(envelope), protobuf).is(201).has("status.phase", "Active")
	c.do("POST "+secrets, "k8s\x00"+string(envelope), protobuf).is(400)
	c.do("POST "+secrets, string(envelope[:9]), protobuf).is(400)
}

func BenchmarkListTasks(b *testing.B) {
	const count = 10_000
	cluster := apitest.New(b)
	handler := cluster.Handler(apitest.Admin)
	handler.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, workloads, strings.NewReader(workload("web", "", `,"replicas":10000`))))
	cluster.AddNode("n1")
	starts := make([]fsm.Start, count)
	for i := range starts {
		starts[i] = fsm.Start{Index: int32(i), Node: "n1"}
	}
	cluster.Start("web", starts...)
	for b.Loop() {
		handler.ServeHTTP(&httptest.ResponseRecorder{}, httptest.NewRequest(http.MethodGet, tasks, nil))
	}
}

// stallWatch opens a watch on an unbuffered connection, and reads only its header.
func stallWatch(t *testing.T, handler http.Handler) net.Conn {
	near, far := net.Pipe()
	apiserver.ServeConn(far, handler)
	fmt.Fprintf(near, "GET %s?watch=true HTTP/1.1\r\nHost: berth\r\n\r\n", workloads)
	if _, err := near.Read(make([]byte, 4096)); err != nil {
		t.Fatal(err)
	}
	return near
}
