package apiserver_test

import (
	"errors"
	"mime"
	"testing"

	openapiv2 "github.com/google/gnostic-models/openapiv2"
	"google.golang.org/protobuf/proto"
)

// Each answer here is the one that kube-apiserver 1.34 gives for a custom resource.
func TestCornersAnswerAsKubernetesDoes(t *testing.T) {
	c := newCaller(t)
	c.do("POST "+workloads+"?fieldManager=ann", workload("web", "", "")).is(201)
	const web = workloads + "/web"
	for _, test := range []struct{ query, patch, field string }{
		{"", `{"metadata":{"uid":"other"}}`, "metadata.uid"},
		{"", `{"metadata":{"deletionTimestamp":"2020-01-01T00:00:00Z"}}`, "metadata.deletionTimestamp"},
		{"?fieldValidation=Strict", `{"spec":{"nothing":1}}`, "patch"},
	} {
		c.do("PATCH "+web+test.query, test.patch, merge).is(422).has("details.causes.0.field", test.field)
	}
	c.do("PATCH "+web, `{"spec":{"replicas":"two"}}`, merge).is(422).mentions("spec.replicas")
	c.do("PATCH "+web, `{"kind":"Task"}`, merge).is(422)
	c.do("PUT "+web, workload("web", `,"uid":"other","resourceVersion":"`+c.get(web).version()+`"`, "")).is(409)
	c.do("PATCH "+workloads+"/new?fieldManager=ann", workload("new", `,"uid":"other"`, ""), apply).is(409)
	c.do("PATCH "+web, `{"metadata":{"managedFields":[]}}`, merge).is(200).has("metadata.managedFields.*.manager", "[ann]")
}

func TestDeletionLooksAsInKubernetes(t *testing.T) {
	c := newCaller(t)
	owner := c.create("held", `,"finalizers":["a.b/c"]`, "").at("metadata.uid")
	c.do("POST "+secrets, `{"metadata":{"name":"s","ownerReferences":[{"apiVersion":"berth.dev/v1","kind":"Workload","name":"held","uid":"`+owner+`"}]}}`).is(201)
	c.do("DELETE "+workloads+"/held?dryRun=All&propagationPolicy=Foreground", "").is(200)
	c.get(secrets+"/s").has("metadata.ownerReferences.*.name", "[held]")
	c.do("DELETE "+workloads+"/held?propagationPolicy=Orphan", "").is(200).has("metadata.generation", "2").has("metadata.deletionGracePeriodSeconds", "0")
	c.get(secrets+"/s").has("metadata.ownerReferences", "<nil>")

	c.do("POST /api/v1/namespaces", `{"metadata":{"name":"going","finalizers":["a.b/c"]}}`).is(201)
	c.do("DELETE /api/v1/namespaces/going", "").is(200).has("status.phase", "Terminating")
	c.do("POST /api/v1/namespaces/going/secrets", `{"metadata":{"name":"s"}}`).is(403).has("details.causes.0.reason", "NamespaceTerminating")
}

// Without it, kubectl refuses a file that holds a List, such as the output of a get.
func TestOpenAPIV2IsServedAsProtobuf(t *testing.T) {
	got := newCaller(t).get("/openapi/v2", "Accept: application/com.github.proto-openapi.spec.v2@v1.0+protobuf")
	var document openapiv2.Document
	_, _, err := mime.ParseMediaType(got.header.Get("Content-Type"))
	if err = errors.Join(err, proto.Unmarshal([]byte(got.text), &document)); err != nil || document.Swagger != "2.0" {
		t.Fatal(&document, err)
	}
}
