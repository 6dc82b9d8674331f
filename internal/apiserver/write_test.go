package apiserver_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

func TestCreate(t *testing.T) {
	c := newCaller(t)
	created := c.create("web", `,"uid":"mine","generation":7`, "").has("spec.replicas", "1").has("metadata.generation", "1")
	if created.at("metadata.uid") == "mine" || c.Linearized.Load() != 0 {
		t.Errorf("uid %s, %d linearizable reads", created.at("metadata.uid"), c.Linearized.Load())
	}
	c.get(workloads+"/web").has("metadata.uid", created.at("metadata.uid"))
	c.get(workloads+"/web", "Accept: application/yaml").mentions("\nkind: Workload\n")
	c.do("POST "+workloads, workload("web", "", "")).is(409).has("reason", "AlreadyExists")
	c.create("", `,"generateName":"`+strings.Repeat("j", 62)+`-"`, "").mentions(`"name":"jjj`)
	c.do("POST "+workloads, "metadata: {name: from-yaml}\nspec: {command: [&a x, *a]}", asYAML).is(201).has("spec.command", "[x x]")

	c.do("POST "+workloads+"?dryRun=All", workload("dry", "", "")).is(201).has("metadata.resourceVersion", "<nil>")
	c.do("GET "+workloads+"/dry", "").is(404).has("details.kind", "workloads")
	if warned := c.create("typo", "", `,"replica":2`); !strings.Contains(warned.header.Get("Warning"), "spec.replica") {
		t.Errorf("warnings: %v", warned.header)
	}
}

func TestBadRequestsChangeNothing(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.create("web", `,"ownerReferences":[{"apiVersion":"x/v1","kind":"Other","name":"o","uid":"1"}]`, "")
	before := c.State().View().Revision()
	nested := strings.Repeat("[", 100) + strings.Repeat("]", 100)
	aliases := "a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1000) + "]"
	list := func(items int) string { return "[" + strings.Repeat(`"a/b",`, items-1) + `"a/b"]` }
	const frame = `{"apiVersion":"berth.dev/v1","kind":"Workload","spec":{"files":{"a":"%s"}}}`
	nearlyTooLarge := fmt.Sprintf(frame, strings.Repeat("x", apiserver.MaxBody-len(frame)))
	copies := `[{"op":"add","path":"/x","value":["` + strings.Repeat("x", 1000) + `"]}` + strings.Repeat(`,{"op":"copy","from":"/x","path":"/x/-"}`, 40) + "]"

	for name, test := range map[string]struct {
		request, body, header string
		code                  int
		mentions              string
	}{
		"invalid spec":        {"POST " + workloads, workload("a", "", `,"replicas":-1`), "", 422, "spec.replicas"},
		"wrong type":          {"POST " + workloads, workload("a", "", `,"replicas":"two"`), "", 400, "replicas"},
		"wrong kind":          {"POST " + workloads, `{"kind":"Secret"}`, "", 400, "not a Workload"},
		"unknown field":       {"POST " + workloads + "?fieldValidation=Strict", workload("a", "", `,"Replicas":1`), "", 400, "spec.Replicas"},
		"duplicate in YAML":   {"POST " + workloads + "?fieldValidation=Strict", "kind: a\nkind: b", asYAML, 400, "already set"},
		"other namespace":     {"POST " + workloads, workload("a", `,"namespace":"b"`, ""), "", 400, "namespace"},
		"no namespace":        {"POST " + group + "/namespaces/b/workloads", workload("a", "", ""), "", 404, "namespaces"},
		"all namespaces":      {"DELETE " + group + "/workloads", "", "", 405, ""},
		"mistyped dry run":    {"POST " + workloads + "?dryRun=yes", workload("a", "", ""), "", 422, "dryRun"},
		"bad escape":          {"DELETE " + workloads + "?labelSelector=a%zz", "", "", 400, "query"},
		"too large":           {"POST " + workloads, strings.Repeat(" ", apiserver.MaxBody+1), "", 413, "limit"},
		"large once merged":   {"PATCH " + workloads + "/web", nearlyTooLarge, merge, 413, "limit"},
		"large once applied":  {"PATCH " + workloads + "/web?fieldManager=a", nearlyTooLarge, apply, 413, "limit"},
		"long field selector": {"DELETE " + workloads + "?fieldSelector=metadata.name!%3D" + strings.Repeat("x", 32<<10), "", "", 400, "at most"},
		"too deep":            {"PATCH " + workloads + "/web", `{"a":` + nested + "}", merge, 400, "nests"},
		"too deep in YAML":    {"POST " + workloads, "a: " + nested, asYAML, 400, "nests"},
		"aliases":             {"POST " + workloads, aliases, asYAML, 413, "limit"},
		"many objects":        {"POST " + commits, `{"spec":{"workloads":[` + strings.Repeat("{},", 200_000) + "{}]}}", "", 413, "objects"},
		"copies":              {"PATCH " + workloads + "/web", copies, jsonPatch, 422, "limit"},
		"failed test":         {"PATCH " + workloads + "/web", `[{"op":"test","path":"/spec/replicas","value":5}]`, jsonPatch, 422, ""},
		"test against null":   {"PATCH " + workloads + "/web", `[{"op":"test","path":"/spec/command","value":[null]}]`, jsonPatch, 422, "cannot be applied"},
		"map as a merge key":  {"PATCH " + workloads + "/web", `{"metadata":{"ownerReferences":[{"uid":{}},{"uid":{}}]}}`, strategic, 422, "cannot be applied"},
		"long list to merge":  {"PATCH " + workloads + "/web", `{"metadata":{"finalizers":` + list(api.MaxEntries+1) + `}}`, strategic, 413, "1024"},
		"long list to shift":  {"PATCH " + workloads + "/web", `[{"op":"add","path":"/x","value":` + list(api.MaxArguments+1) + `}]`, jsonPatch, 413, "16384"},
		"many finalizers":     {"PATCH " + workloads + "/web", `{"metadata":{"finalizers":` + list(api.MaxEntries+1) + `}}`, merge, 422, "metadata.finalizers"},
		"owners in an apply":  {"PATCH " + workloads + "/web?fieldManager=a", workload("web", `,"managedFields":["text"]`, ""), apply, 400, "managedFields must be nil"},
		"rename":              {"PATCH " + workloads + "/web", `{"metadata":{"name":"b"}}`, merge, 400, "name"},
		"stale patch":         {"PATCH " + workloads + "/web", `{"metadata":{"resourceVersion":"1"}}`, merge, 409, "modified"},
		"patch type":          {"PATCH " + workloads + "/web", `{}`, "", 415, "merge-patch"},
		"no version":          {"PUT " + workloads + "/web", workload("web", "", ""), "", 422, "resourceVersion"},
		"other uid":           {"DELETE " + workloads + "/web", `{"preconditions":{"uid":"x"}}`, "", 409, "uid"},
		"version zero":        {"DELETE " + workloads + "/web", `{"preconditions":{"resourceVersion":"0"}}`, "", 409, ""},
		"create a task":       {"POST " + tasks, "{}", "", 405, ""},
		"create a node":       {"POST " + group + "/nodes", "{}", "", 405, ""},
		"apply a new node":    {"PATCH " + group + "/nodes/n2?fieldManager=a", `{"apiVersion":"berth.dev/v1","kind":"Node"}`, apply, 404, ""},
		"protobuf workload":   {"POST " + workloads, "k8s\x00", "Content-Type: application/vnd.kubernetes.protobuf", 415, ""},
		"revoke oneself":      {"POST " + group + "/revocations", `{"metadata":{"name":"r"},"spec":{"type":"user","value":"admin"}}`, "", 403, "lock"},
		"token lifetime":      {"POST " + group + "/tokens", `{"ttl":"soon"}`, "", 400, "ttl"},
		"unknown path":        {"GET " + workloads + "/web/nothing", "", "", 404, ""},
		"unknown form":        {"GET " + workloads, "", "Accept: text/csv", 406, ""},
	} {
		t.Run(name, func(t *testing.T) {
			c := c
			c.t = t
			c.do(test.request, test.body, test.header).is(test.code).has("kind", "Status").mentions(test.mentions)
		})
	}
	if after := c.State().View().Revision(); after != before {
		t.Errorf("the revision went from %d to %d", before, after)
	}
}

// One such object would fail every list that has it, for every user.
func TestWhatCouldNotBeReadBackIsNotStored(t *testing.T) {
	const late = `"9999-12-31T23:59:59-23:00"` // in UTC, its year has five digits
	c := newCaller(t)
	for _, path := range []string{secrets, events, workloads} {
		c.do("POST "+path, `{"metadata":{"name":"a"},"spec":{"command":["a"]}}`).is(201)
		owner := `{"manager":"m","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":{"f:type":{}},"time":` + late + `}`
		if got := c.do("PATCH "+path+"/a", `{"metadata":{"managedFields":[`+owner+`]}}`, merge); got.code >= 500 {
			t.Errorf("%s: %s", path, got.text)
		}
		if text := c.get(path).text; strings.Contains(text, "10000-") {
			t.Errorf("no client can read %s", text)
		}
	}
	c.do("PATCH "+events+"/a", `{"lastTimestamp":`+late+`}`, merge).is(400)
}

func TestReplaceAndPatch(t *testing.T) {
	c := newCaller(t)
	const web = workloads + "/web"
	first := c.create("web", `,"labels":{"a":"1"}`, `,"env":{"A":"1"}`)
	proposed := c.Proposed.Load()
	c.do("PUT "+web, first.text).is(200).has("metadata.resourceVersion", first.version())
	if c.Proposed.Load() != proposed {
		t.Error("a write that changes nothing reached the log")
	}

	c.do("PUT "+web, workload("web", `,"resourceVersion":"`+first.version()+`"`, `,"env":{"B":"2"}`)).is(200).
		has("spec.env", "map[B:2]").has("metadata.labels", "<nil>").has("metadata.generation", "2")
	c.do("PUT "+web, first.text).is(409).has("reason", "Conflict")
	c.do("PATCH "+web, `{"spec":{"env":{"B":null,"C":"3"}}}`, merge).is(200).has("spec.env", "map[C:3]")
	c.do("PATCH "+web, `[{"op":"add","path":"/spec/command/-","value":"x"}]`, jsonPatch).is(200).has("spec.command", "[true x]")
	last := c.do("PATCH "+web, `{"spec":{"env":{"$patch":"replace","D":"4"}}}`, strategic).is(200).has("spec.env", "map[D:4]")
	c.do("PATCH "+web+"?dryRun=All", `{"spec":{"replicas":9}}`, merge).is(200).has("spec.replicas", "9").has("metadata.resourceVersion", last.version())
	c.get(web).has("spec.replicas", "1")
}

func TestConcurrentPatchesAllLand(t *testing.T) {
	c := newCaller(t)
	c.create("web", "", "")
	const writers = 30
	var wg sync.WaitGroup
	for i := range writers {
		wg.Go(func() { c.do("PATCH "+workloads+"/web", fmt.Sprintf(`{"spec":{"env":{"V%d":"x"}}}`, i), merge) })
	}
	wg.Wait()
	if env := c.get(workloads + "/web").at("spec.env"); strings.Count(env, ":x") != writers {
		t.Errorf("env is %s", env)
	}
}

func TestScaleAndStatus(t *testing.T) {
	c := newCaller(t)
	const web = workloads + "/web"
	c.create("web", "", "")
	scale := c.get(web+"/scale").has("kind", "Scale").has("spec.replicas", "1")
	c.do("PUT "+web+"/scale", `{"metadata":{"name":"web"},"spec":{"replicas":4}}`).is(200).has("spec.replicas", "4")
	c.do("PUT "+web+"/scale", scale.text).is(409)
	c.do("PATCH "+web+"/scale", `{"spec":{"replicas":-1}}`, merge).is(422)
	c.do("PATCH "+web+"/scale", `{"spec":{"replicas":0}}`, merge).is(200)

	c.do("PATCH "+web+"/status", `{"spec":{"replicas":5},"status":{"ready":77}}`, merge).is(200).has("status.ready", "77").has("spec.replicas", "0")
	c.do("PATCH "+web, `{"status":{"ready":77}}`, merge).is(200).has("status.ready", "0")
	c.get(web).has("status.ready", "0").has("spec.replicas", "0")
}

// The race detector is the check: readers share the stored spec, and hold no lock.
func TestScalingWritesNothingToTheStoredSpec(t *testing.T) {
	c := newCaller(t)
	c.create("web", "", `,"artifact":{"url":"https://example.com/a.tar","sha256":"`+strings.Repeat("a", 64)+`"}`)
	stored := c.State().View().Workload("default/web").Spec().Artifact
	var scaling sync.WaitGroup
	scaling.Go(func() { c.do("PATCH "+workloads+"/web/scale", `{"spec":{"replicas":2}}`, merge) })
	sum := stored.SHA256
	scaling.Wait()
	c.get(workloads+"/web").has("spec.replicas", "2").has("spec.artifact.sha256", sum)
}

func TestSpecsThatCannotChange(t *testing.T) {
	c := newCaller(t)
	const plan = `{"metadata":{"name":"c"},"spec":{"prune":true}}`
	c.do("POST "+commits, plan).is(201)
	c.do("POST "+commits, plan).is(200)
	c.do("PATCH "+commits+"/c", `{"spec":{"prune":false}}`, merge).is(422)
	c.do("POST "+group+"/revocations", `{"metadata":{"name":"r"},"spec":{"type":"package","value":"a"}}`).is(201)
	c.do("PATCH "+group+"/revocations/r", `{"spec":{"value":"b"}}`, merge).is(422)
	c.do("PATCH "+group+"/revocations/r", `{"metadata":{"labels":{"a":"b"}}}`, merge).is(200)
}

func TestWriteWaitsBrieflyForACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		c.do("POST "+commits, `{"metadata":{"name":"release"},"spec":{"prune":true}}`).is(201)
		c.do("POST "+workloads, workload("a", "", "")).is(409).mentions("release")
		time.AfterFunc(100*time.Millisecond, func() { c.Decide("", "") })
		c.create("a", "", "")
	})
}

func TestDelete(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.create("held", `,"finalizers":["example.com/hold"]`, "")
	c.do("DELETE "+workloads+"/held", "").is(200).mentions("deletionTimestamp")
	c.do("PATCH "+workloads+"/held", `{"metadata":{"finalizers":null}}`, merge).is(200)
	c.do("GET "+workloads+"/held", "").is(404)

	for _, name := range []string{"orphaned", "stopped"} {
		c.create(name, "", "")
		c.Start(name, fsm.Start{Node: "n1"})
	}
	c.do("DELETE "+workloads+"/orphaned?dryRun=All", `{"propagationPolicy":"Background"}`).is(200)
	c.do("DELETE "+workloads+"/orphaned?propagationPolicy=Orphan", "").is(200).has("status", "Success")
	c.do("DELETE "+workloads+"/stopped", `{"propagationPolicy":"Foreground","gracePeriodSeconds":3}`).is(200).has("kind", "Workload")
	c.get(tasks).has("items.*.spec.stop", "[<nil> Deleted]").has("items.1.metadata.deletionGracePeriodSeconds", "3")

	for i, tier := range []string{"x", "y", "x"} {
		c.create("w"+strconv.Itoa(i), `,"labels":{"tier":"`+tier+`"}`, "")
	}
	c.do("DELETE "+workloads+"?labelSelector=tier%3Dx", "").is(200).has("items.*.metadata.name", "[w0 w2]")
	c.get(workloads).has("items.*.metadata.name", "[stopped w1]")
	c.do("DELETE "+workloads+"?limit=1", "").is(200).has("items.*.metadata.name", "[stopped]")
}

func TestServerSideApply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		applyAs := func(manager, metadata, spec string) answer {
			return c.do("PATCH "+workloads+"/web?fieldManager="+manager, workload("web", metadata, spec), apply)
		}
		const mine = `,"replicas":2,"exclusive":false,"env":{"A":"1","B":"2"},"resources":{"cpu":0.5}`
		first := applyAs("ann", `,"finalizers":["a.b/c"]`, mine).is(201).has("metadata.managedFields.*.manager", "[ann]")
		time.Sleep(time.Minute)
		applyAs("ann", `,"finalizers":["a.b/c"]`, mine).is(200).has("metadata.resourceVersion", first.version())

		applyAs("ann", `,"finalizers":["a.b/c"]`, strings.Replace(mine, `"B":"2"`, `"B":"3"`, 1)).is(200).has("spec.env", "map[A:1 B:3]")
		applyAs("ann", `,"finalizers":["a.b/c"]`, strings.Replace(mine, `"B":"2"`, `"C":"3"`, 1)).is(200).has("spec.env", "map[A:1 C:3]")

		applyAs("bo", "", `,"env":{"A":"9"}`).is(409).has("details.causes.*.field", "[.spec.env.A]").mentions("ann")
		applyAs("bo&force=true", `,"finalizers":["a.b/d"]`, `,"env":{"A":"9"}`).is(200).has("metadata.finalizers", "[a.b/c a.b/d]")
		applyAs("ann", "", `,"replicas":2`).is(200).has("spec.env", "map[A:9]").has("metadata.finalizers", "[a.b/d]")
		applyAs("ann", "", `,"nothing":2`).is(400).mentions("spec.nothing")

		c.do("PATCH "+workloads+"/web/scale", `{"spec":{"replicas":3}}`, merge, "User-Agent: scaler/1.0").is(200)
		applyAs("ann", "", `,"replicas":2`).is(409).mentions("scaler")
		c.do("PATCH "+workloads+"/web/scale?fieldManager=cy", `{"apiVersion":"autoscaling/v1","kind":"Scale","spec":{"replicas":4}}`, apply).is(409)
	})
}

func TestOwnersAreRecordedOnlyWhenNeeded(t *testing.T) {
	c := newCaller(t)
	c.do("POST "+workloads+"?fieldManager=ann", workload("named", "", "")).is(201).has("metadata.managedFields.*.operation", "[Update]")
	c.do("PATCH "+workloads+"/named", `{"metadata":{"managedFields":[{}]}}`, merge).is(200).has("metadata.managedFields", "<nil>")
	c.create("plain", "", `,"replicas":2`).has("metadata.managedFields", "<nil>")
	c.do("PATCH "+workloads+"/plain?fieldManager=ann", workload("plain", "", `,"replicas":3`), apply).is(409).mentions("before-first-apply")
}

func TestErrorsSayWhetherAWriteHappened(t *testing.T) {
	c := newCaller(t)
	c.create("web", "", "")
	c.get("/readyz")
	c.Leaderless.Store(true)
	c.get("/livez")
	for _, request := range []string{"POST " + workloads, "GET " + workloads, "GET " + events, "GET /readyz"} {
		if refused := c.do(request, workload("a", "", "")).is(503); refused.header.Get("Retry-After") == "" {
			t.Errorf("%s has no Retry-After", request)
		}
	}
	c.get(workloads+"?resourceVersion=0").has("items.*.metadata.name", "[web]")
	c.get(group+"/status").has("workloads", "1")

	w := httptest.NewRecorder()
	apiserver.WriteError(w, fsm.ErrOutcomeUnknown)
	if w.Code != http.StatusGatewayTimeout || w.Header().Get("Retry-After") != "" {
		t.Errorf("got %d %v", w.Code, w.Header())
	}
}

func TestOnlyAWriteThatIsNotProposedWaitsToConfirmTheLeader(t *testing.T) {
	c := newCaller(t)
	c.create("web", "", "")
	c.CatchUp = func() { c.Leaderless.Store(true) }
	for _, test := range []struct {
		name, patch string
		code        int
	}{
		{"web", `{"spec":{"replicas":2}}`, 200},
		{"web", `{"spec":{"replicas":2}}`, 503},
		{"web", `{"metadata":{"resourceVersion":"1"}}`, 503},
		{"absent", `{}`, 503},
	} {
		c.Leaderless.Store(false)
		c.do("PATCH "+workloads+"/"+test.name, test.patch, merge).is(test.code)
	}
}

func BenchmarkCreate(b *testing.B) {
	handler := apitest.New(b).Handler(apitest.Admin)
	for i := 0; b.Loop(); i++ {
		body := workload("w"+strconv.Itoa(i), "", `,"resources":{"cpu":"100m","memory":"64Mi"}`)
		request, _ := http.NewRequest(http.MethodPost, workloads+"?fieldManager=b", strings.NewReader(body))
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, request); w.Code != http.StatusCreated {
			b.Fatal(w.Body)
		}
	}
}

func BenchmarkServerSideApply(b *testing.B) {
	handler := apitest.New(b).Handler(apitest.Admin)
	for i := 0; b.Loop(); i++ {
		request, _ := http.NewRequest(http.MethodPatch, workloads+"/web?fieldManager=b", strings.NewReader(workload("web", "", `,"resources":{"cpu":"100m","memory":"64Mi"},"env":{"N":"`+strconv.Itoa(i)+`"}`)))
		request.Header.Set("Content-Type", "application/apply-patch+yaml")
		w := httptest.NewRecorder()
		if handler.ServeHTTP(w, request); w.Code > http.StatusCreated {
			b.Fatal(w.Body)
		}
	}
}
