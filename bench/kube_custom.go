package main

import (
	"context"
	"time"
)

// newDefinitionDelay is how long the API server holds back each creation under a new definition.
const newDefinitionDelay = 5 * time.Second

// API implements apiServer, once defineWorkloads has run.
func (c *kube) API() (*httpAPI, string) {
	return c.apiserver.with("Accept", "application/json"), c.url + workloadsPath
}

// defineWorkloads makes Workload a custom resource, and waits until it is served. The schema has only the fields in use.
func (c *kube) defineWorkloads(ctx context.Context) error {
	text := object{"type": "string"}
	fields := func(properties object) object { return object{"type": "object", "properties": properties} }
	schema := fields(object{
		"spec": fields(object{
			"replicas":  object{"type": "integer", "minimum": 0},
			"command":   object{"type": "array", "items": text, "minItems": 1},
			"env":       object{"type": "object", "additionalProperties": text},
			"resources": fields(object{"cpu": text, "memory": text}),
		}),
	})
	err := c.apiserver.do(ctx, "POST", c.url+"/apis/apiextensions.k8s.io/v1/customresourcedefinitions", object{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
		"metadata": object{"name": "workloads.berth.dev"},
		"spec": object{
			"group": "berth.dev", "scope": "Namespaced", "names": object{"plural": "workloads", "kind": "Workload"},
			"versions": []object{{"name": "v1", "served": true, "storage": true, "schema": object{"openAPIV3Schema": schema}}},
		},
	}, nil)
	if err != nil {
		return err
	}
	api, url := c.API()
	if err := retry(ctx, func(ctx context.Context) error { return api.do(ctx, "GET", url+"?resourceVersion=0", nil, nil) }); err != nil {
		return err
	}
	return sleep(ctx, newDefinitionDelay)
}
