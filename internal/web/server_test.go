package web

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/apiserver"
	"berth.dev/berth/internal/apitest"
)

const cordon = `{"action": "cordon", "name": "n1"}`

func (f *fixture) cordoned() bool { return f.State().View().Node("n1").Spec.Unschedulable }

func TestALinkWorksOnce(t *testing.T) {
	f := newFixture(t, apitest.Admin)
	first := f.entry()
	for _, wrong := range []string{`{}`, `{"key": "guess"}`} {
		f.expect(http.StatusUnauthorized, "POST", "/api/session", wrong)
	}
	response := f.send("POST", "/api/session", first)
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK || len(response.Cookies()) > 0 {
		t.Fatalf("got %s, with cookies %v", response.Status, response.Cookies())
	}
	f.expect(http.StatusUnauthorized, "POST", "/api/session", first)
	<-f.Used()
	f.signIn()
}

func TestOnlyTheDashboardsOwnPageCanAct(t *testing.T) {
	f := newFixture(t, apitest.Admin)
	f.AddNode("n1")
	token := f.signIn()
	for _, wrong := range []string{"", "Bearer ", "Bearer " + f.door.currentKey()} {
		for path, method := range map[string]string{"live?feed=status": "GET", "logs": "GET", "preview": "POST", "perform": "POST"} {
			f.expect(http.StatusUnauthorized, method, "/api/"+path, cordon, "Authorization", wrong)
		}
	}
	for name, value := range map[string]string{"Host": "127.0.0.1.example.com", "Origin": "http://127.0.0.1:1", "Sec-Fetch-Site": "same-site"} {
		f.expect(http.StatusForbidden, "POST", "/api/perform", cordon, "Authorization", token, name, value)
		f.expect(http.StatusForbidden, "POST", "/api/session", f.entry(), name, value)
	}
	f.expect(http.StatusForbidden, "GET", "/", "", "Host", "example.com")
	f.expect(http.StatusBadRequest, "POST", "/api/perform", `{"action": "`+strings.Repeat("x", maxBody)+`"}`, "Authorization", token)
	if f.expect(http.StatusOK, "POST", "/api/preview", cordon, "Authorization", token); f.cordoned() {
		t.Fatal("the node was cordoned before anyone confirmed it")
	}
	if f.expect(http.StatusOK, "POST", "/api/perform", cordon, "Authorization", token, "Host", "localhost:7480"); !f.cordoned() {
		t.Error("the node is not cordoned")
	}
}

func TestAViewerIsRefusedInTheDryRun(t *testing.T) {
	f := newFixture(t, apiserver.User{Name: "guest", Role: apiserver.Viewer})
	f.AddNode("n1")
	for _, path := range []string{"/api/preview", "/api/perform"} {
		if body := f.expect(http.StatusForbidden, "POST", path, cordon, "Authorization", f.signIn()); !strings.Contains(body, "a viewer only reads") {
			t.Errorf("%s answers %s", path, body)
		}
	}
}

func TestFeedsSendAPageAndThenChanges(t *testing.T) {
	f := newFixture(t, apitest.Admin)
	f.populate(20, 2)
	token := f.signIn()
	subscribe := func(query string) *json.Decoder {
		return json.NewDecoder(f.send("GET", "/api/live?"+query, "", "Authorization", token).Body) //nolint:bodyclose // send closes it
	}

	var tasks struct{ Data page[row] }
	if err := subscribe("feed=tasks").Decode(&tasks); err != nil || len(tasks.Data.Items) != defaultRows || !tasks.Data.More {
		t.Errorf("of 400 tasks it sent %d, more %t: %v", len(tasks.Data.Items), tasks.Data.More, err)
	}

	var usage struct{ Data []api.NodeUsage }
	lines := subscribe("feed=usage&node=" + nodeName(0))
	want := api.Claims{Claimed: 10*300 + 10*420, Total: 64_000}
	if err := lines.Decode(&usage); err != nil || len(usage.Data) != 1 || usage.Data[0].MilliCPU != want || usage.Data[0].Unschedulable {
		t.Fatalf("got %+v: %v", usage, err)
	}
	if err := f.client.Cordon(t.Context(), nodeName(0)); err != nil {
		t.Fatal(err)
	}
	if err := lines.Decode(&usage); err != nil || !usage.Data[0].Unschedulable {
		t.Errorf("after a cordon, got %+v: %v", usage, err)
	}
}
