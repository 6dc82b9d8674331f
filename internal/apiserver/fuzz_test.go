package apiserver_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

func FuzzRequest(f *testing.F) {
	requests := [][2]string{
		{"POST", asYAML}, {"POST", "Content-Type: application/json"}, {"PUT", asYAML}, {"DELETE", asYAML}, {"GET", asTable},
		{"PATCH", merge}, {"PATCH", jsonPatch}, {"PATCH", strategic}, {"PATCH", apply},
	}
	f.Add(uint8(0), workloads, "", "metadata: &m {name: a}\nspec: {command: [a], env: *m, schedule: {cron: '@every 1s'}, mode: Batch}")
	f.Add(uint8(1), commits, "dryRun=All", `{"metadata":{"name":"c"},"spec":{"workloads":[{"name":"a","spec":{"command":["a"],"resources":{"cpu":"1e3"}}}]}}`)
	f.Add(uint8(3), workloads, "labelSelector=a+in+(b)", "propagationPolicy: Orphan")
	f.Add(uint8(4), tasks, "fieldSelector=spec.node%3Dn1&limit=1&continue=e30", "")
	f.Add(uint8(5), workloads+"/web/scale", "", `{"spec":{"replicas":2}}`)
	f.Add(uint8(6), workloads+"/web", "", `[{"op":"copy","from":"/spec/command/0","path":"/spec/command/-"}]`)
	f.Add(uint8(7), workloads+"/web", "", `{"metadata":{"finalizers":["a/b"]},"$patch":"merge"}`)
	f.Add(uint8(8), workloads+"/web", "fieldManager=a&force=true", workload("web", "", `,"resources":{"ports":[{"name":"a"}]}`))
	f.Add(uint8(1), secrets, "fieldManager=a", `{"metadata":{"name":"s","managedFields":[{"manager":"m","operation":"Update","apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":{"f:type":{}},"time":"2020-01-01T00:00:00Z"}]},"stringData":{"a":"b"}}`)
	f.Add(uint8(1), events, "", `{"metadata":{"name":"e"},"lastTimestamp":"2020-01-01T00:00:00Z"}`)
	f.Add(uint8(6), workloads+"/web", "", `[{"op":"test","path":"/spec/command","value":[null]}]`)
	f.Fuzz(func(t *testing.T, kind uint8, path, query, body string) {
		c, request := newCaller(t), requests[int(kind)%len(requests)]
		if values, _ := url.ParseQuery(query); values.Has("watch") || values.Has("resourceVersion") {
			return // These may wait.
		}
		c.create("web", "", "")
		r, w := httptest.NewRequest(request[0], "/", strings.NewReader(body)), httptest.NewRecorder()
		r.URL.Path, r.URL.RawQuery = path, query
		name, value, _ := strings.Cut(request[1], ": ")
		r.Header.Set(name, value)
		before := c.State().View().Revision()
		if c.handler.ServeHTTP(w, r); w.Code == http.StatusInternalServerError || w.Code >= http.StatusBadRequest && c.State().View().Revision() != before {
			t.Errorf("%s %s?%s gives %d: %s", request[0], path, query, w.Code, w.Body)
		}
	})
}
