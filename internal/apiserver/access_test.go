package apiserver_test

import (
	"bytes"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"berth.dev/berth/internal/apiserver"
)

var (
	viewer   = apiserver.User{Name: "vi", Role: apiserver.Viewer}
	operator = apiserver.User{Name: "op", Role: apiserver.Operator}
	tenant   = apiserver.User{Name: "te", Role: apiserver.Admin, Namespace: "default"}
	neighbor = apiserver.User{Name: "ne", Role: apiserver.Admin, Namespace: "other"}
	roleless = apiserver.User{Name: "no"}
	admin    = apiserver.User{Name: "ad", Role: apiserver.Admin}
)

func TestRoles(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	c.create("web", "", "")
	c.do("POST "+secrets, `{"metadata":{"name":"s"}}`).is(201)
	const ns, plan = group + "/namespaces/default", `"spec":{"workloads":[{"name":"a","spec":{"command":["a"]}}]}}`
	c.do("POST "+ns+"/commits", `{"metadata":{"name":"c"},`+plan).is(201)
	c.do("POST "+ns+"/commits/c/abort", "").is(200).has("status.reason", "Requested")
	const node = group + "/nodes/n1?dryRun=All"
	for _, test := range []struct{ request, body, allowed string }{
		{"GET " + group + "/status", "", "vi op te ne ad"},
		{"GET " + workloads, "", "vi op te ad"},
		{"GET " + group + "/namespaces/default/history", "", "vi op te ad"},
		{"GET " + ns + "/history/1", "", "vi op te ad"},
		{"GET " + ns + "/audit", "", "vi op te ad"},
		{"POST " + ns + "/commits/c/abort", "", "op te ad"},
		{"POST " + ns + "/commitpreviews", "{" + plan, "op te ad"},
		{"POST " + group + "/drainpreviews", `{"nodes":["n1"]}`, "op ad"},
		{"GET " + group + "/workloads", "", "vi op ad"},
		{"GET /api/v1/namespaces/default", "", "vi op te ad"},
		{"GET " + node, "", "vi op ad"},
		{"GET " + secrets, "", "op te ad"},
		{"GET " + secrets + "/s", "", "op te ad"},
		{"GET /api/v1/secrets", "", "op ad"},
		{"PATCH " + workloads + "/web/scale", `{"spec":{"replicas":2}}`, "op te ad"},
		{"POST /api/v1/namespaces?dryRun=All", `{"metadata":{"name":"other"}}`, "op ad"},
		{"PATCH " + node, `{"spec":{"unschedulable":true,"trust":null}}`, "op ad"},
		{"PATCH " + node, `{"spec":{"trust":"pinned"}}`, "ad"},
		{"PATCH " + node, `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Namespace","name":"gone","uid":"1"}]}}`, "ad"},
		{"DELETE " + node, "", "ad"},
		{"POST " + group + "/tokens", "", "ad"},
		{"POST " + group + "/users", `{"name":"new","role":"viewer","namespace":"default"}`, "ad"},
		{"POST " + group + "/revocations", `{"metadata":{"name":"r"},"spec":{"type":"package","value":"a"}}`, "ad"},
		{"DELETE " + group + "/revocations", "", "ad"},
	} {
		for _, user := range []apiserver.User{viewer, operator, tenant, neighbor, roleless, admin} {
			header := ""
			if strings.HasPrefix(test.request, "PATCH") {
				header = merge
			}
			got := c.as(user).do(test.request, test.body, header)
			if allowed := strings.Contains(test.allowed, user.Name); allowed && got.code > 201 || !allowed && got.code != 403 {
				t.Errorf("%s by %s: %d %s", test.request, user.Name, got.code, got.text)
			}
		}
	}
	c.as(viewer).do("GET "+secrets+"?watch=true", "").is(403)
}

func TestBadRequestsForUsersAreRefused(t *testing.T) {
	c := newCaller(t)
	for body, cause := range map[string]string{
		`{"role":"admin"}`: "name", `{"name":"a b","role":"admin"}`: "name", `{"name":"a"}`: "role",
		`{"name":"a","role":"admin","namespace":"A/b"}`: "namespace",
		`{"name":"a","role":"admin","ttl":"soon"}`:      "ttl", `{"name":"a","role":"admin","ttl":"100000h"}`: "ttl",
	} {
		c.do("POST "+group+"/users", body).is(422).has("details.causes.0.field", cause)
	}
	c.do("POST "+group+"/users", `{"name":"a","role":"admin","namspace":"default"}`).is(400).mentions("namspace")
}

// Without the field, the token would be of a higher tier than was meant.
func TestAMisspeltRequestForATokenIsRefused(t *testing.T) {
	newCaller(t).do("POST "+group+"/tokens", `{"trsut":"discovered"}`).is(400).mentions("trsut")
}

func TestNoUserIsUnauthorized(t *testing.T) {
	w := httptest.NewRecorder()
	apiserver.New(apiserver.Config{}).ServeHTTP(w, httptest.NewRequest("GET", "/version", nil))
	answer{t, w.Code, w.Header(), w.Body.String()}.is(401).has("reason", "Unauthorized")
}

func TestRevokingAUserEndsTheirWatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		watches := []feed{c.as(viewer).watch(workloads + "?"), c.as(viewer).watch(events + "?")}
		c.do("POST "+group+"/revocations", `{"metadata":{"name":"r"},"spec":{"type":"user","value":"vi"}}`).is(201)
		c.create("private", "", "")
		for _, changes := range watches {
			changes.next("ERROR <nil>").has("object.code", "401")
			changes.ends()
		}
		c.as(viewer).do("GET "+workloads, "").is(401)
	})
}

func TestSelfReviews(t *testing.T) {
	c := newCaller(t)
	c.as(viewer).do("POST /apis/authentication.k8s.io/v1/selfsubjectreviews", "{}").is(201).has("status.userInfo.username", "vi")
	canI := func(user apiserver.User, verb, resource, want string) {
		t.Helper()
		review := `{"spec":{"resourceAttributes":{"namespace":"default","verb":"` + verb + `","resource":"` + resource + `"}}}`
		c.as(user).do("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).is(201).has("status.allowed", want)
	}
	canI(viewer, "list", "workloads", "true")
	canI(viewer, "get", "secrets", "false")
	canI(tenant, "delete", "workloads", "true")
	canI(tenant, "get", "nodes", "false")
	canI(operator, "*", "*", "false")
	canI(admin, "*", "*", "true")
	c.as(tenant).do("POST /apis/authorization.k8s.io/v1/selfsubjectrulesreviews", `{"spec":{"namespace":"default"}}`).is(201).
		has("status.resourceRules.*.resources.0", "[workloads tasks commits secrets events status targets history audit commitpreviews]")
}

func TestSelfReviewsAgreeWithWhatIsRefused(t *testing.T) {
	c := newCaller(t)
	c.AddNode("n1")
	for path, asked := range map[string]string{
		"/version":                     `"nonResourceAttributes":{"verb":"get","path":"/version"}`,
		"/metrics":                     `"nonResourceAttributes":{"verb":"get","path":"/metrics"}`,
		"/debug/pprof/threadcreate":    `"nonResourceAttributes":{"verb":"get","path":"/debug/pprof/threadcreate"}`,
		group + "/nodes/n1/pprof/heap": `"resourceAttributes":{"verb":"get","resource":"nodes","subresource":"pprof"}`,
	} {
		for _, user := range []apiserver.User{viewer, operator, tenant, admin} {
			allowed := c.as(user).do("GET "+path, "").code != 403
			review := c.as(user).do("POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews", `{"spec":{`+asked+`}}`).is(201)
			if review.at("status.allowed") != strconv.FormatBool(allowed) {
				t.Errorf("%s by %s: allowed is %v, and the review says %s", path, user.Name, allowed, review.at("status"))
			}
		}
	}
}

func TestSecretsAreSealedWhole(t *testing.T) {
	c := newCaller(t)
	const secret = `{"apiVersion":"v1","kind":"Secret","stringData":{"hidden-key":"hidden-value"},
		"metadata":{"name":"s","labels":{"l":"hidden-label"},"annotations":{"a":"hidden-annotation"}}}`
	const path = secrets + "/s?fieldManager=hidden-manager"
	first := c.do("PATCH "+path, secret, apply).is(201).has("data.hidden-key", "aGlkZGVuLXZhbHVl").has("stringData", "<nil>")
	c.do("PATCH "+path, secret, apply).is(200).has("metadata.resourceVersion", first.version())
	c.get(secrets+"?labelSelector=l%3Dhidden-label&fieldSelector=type%3DOpaque").has("items.*.metadata.annotations.a", "[hidden-annotation]")

	var snapshot bytes.Buffer
	if err := c.State().View().WriteSnapshot(&snapshot); err != nil {
		t.Fatal(err)
	}
	leaks := func(text string) bool { return strings.Contains(text, "hidden") || strings.Contains(text, "aGlkZGVu") }
	if leaks(snapshot.String()) {
		t.Errorf("the snapshot has part of the secret: %q", snapshot.String())
	}
	for _, refused := range []answer{
		c.do("POST "+secrets, `{"metadata":{"name":"t"},"data":{"k":"hidden!"}}`),
		c.do("POST "+secrets, "stringData: {k: !!int hidden}", asYAML),
		c.do("POST "+secrets, "stringData: {k: *hidden}", asYAML),
		c.do("PATCH "+path, `{"apiVersion":"v1","kind":"Secret","stringData":["hidden"]}`, apply),
		c.do("PATCH "+path, `{"data":{"$patch":"hidden"}}`, strategic),
		c.do("PATCH "+path, `[{"op":"hidden","path":"/data","value":"hidden"}]`, jsonPatch),
	} {
		if refused.code < 400 || leaks(refused.text) {
			t.Errorf("%d %s", refused.code, refused.text)
		}
	}

	c.do("PATCH "+path, `{"immutable":true}`, merge).is(200)
	c.do("PATCH "+path, `{"stringData":{"k":"v"}}`, merge).is(422)
}
