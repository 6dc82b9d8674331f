package main

import (
	"context"
	"fmt"
	"strconv"
	"time"
)

const (
	workloadsPath = "/apis/berth.dev/v1/namespaces/default/workloads"
	// managed names a field manager, so that both sides record who owns each field.
	managed = "?fieldManager=bench"

	getsPerObject = 20
	lists         = 3
)

// apiServer is a Cluster that serves Workloads in Kubernetes' shape.
type apiServer interface {
	// API returns a client, and the URL of the default namespace's Workloads.
	API() (*httpAPI, string)
}

// objects are a side's Workloads. They have no replicas, so neither side has anything to schedule.
type objects struct {
	*bench
	api *httpAPI
	url string
}

func (b *bench) objects() objects {
	api, url := b.cluster.(apiServer).API()
	return objects{b, api, url}
}

func objectName(i int) string { return fmt.Sprintf("w%05d", i) }

func workloadObject(i, release int) object {
	return object{
		"apiVersion": "berth.dev/v1", "kind": "Workload",
		"metadata": object{"name": objectName(i), "labels": object{"app": "bench", "tier": "web"}},
		"spec": object{
			"replicas": 0, "command": []string{"./serve", "--port", "8080"},
			"env":       object{"MODE": "live", "RELEASE": strconv.Itoa(release)},
			"resources": object{"cpu": fmt.Sprint(instanceMilliCPU, "m"), "memory": fmt.Sprint(instanceMemoryMiB, "Mi")},
		},
	}
}

func (o objects) createAll(ctx context.Context) error {
	return parallel(o.workloads, o.clients, func(i int) error { return o.api.do(ctx, "POST", o.url+managed, workloadObject(i, 1), nil) })
}

// rate times work that does count operations, and records their rate and the servers' CPU time for each.
func (b *bench) rate(ctx context.Context, r result, figure string, count int, work func() error) error {
	record, cpu, start := meter(ctx, b.cluster, r), b.cluster.CPUTime(), time.Now()
	if err := work(); err != nil {
		return err
	}
	r[figure+"_per_s"] = round(float64(count) / time.Since(start).Seconds())
	r[figure+"_cpu_us"] = round(float64((b.cluster.CPUTime() - cpu).Microseconds()) / float64(count))
	return record()
}

func createObjects(ctx context.Context, b *bench, r result) error {
	o := b.objects()
	if err := b.rate(ctx, r, "created", b.workloads, func() error { return o.createAll(ctx) }); err != nil {
		return err
	}
	return o.requireRelease(ctx, 1)
}

// applyObjects times server-side applies that each change an object which the same manager applied before.
func applyObjects(ctx context.Context, b *bench, r result) error {
	o := b.objects()
	api := o.api.with("Content-Type", "application/apply-patch+yaml")
	applyAll := func(release int) error {
		return parallel(b.workloads, b.clients, func(i int) error {
			return api.do(ctx, "PATCH", o.url+"/"+objectName(i)+managed, workloadObject(i, release), nil)
		})
	}
	if err := applyAll(1); err != nil {
		return err
	}
	if err := b.rate(ctx, r, "applied", b.workloads, func() error { return applyAll(2) }); err != nil {
		return err
	}
	return o.requireRelease(ctx, 2)
}

func getObjects(ctx context.Context, b *bench, r result) error {
	o := b.objects()
	if err := o.createAll(ctx); err != nil {
		return err
	}
	gets := b.workloads * getsPerObject
	return b.rate(ctx, r, "read", gets, func() error {
		return parallel(gets, b.clients, func(i int) error { return o.api.do(ctx, "GET", o.url+"/"+objectName(i%b.workloads), nil, nil) })
	})
}

// listObjects times whole lists, one after another: consistent ones, then those that may come from a cache.
func listObjects(ctx context.Context, b *bench, r result) error {
	o := b.objects()
	if err := o.createAll(ctx); err != nil {
		return err
	}
	if err := o.requireRelease(ctx, 1); err != nil {
		return err
	}
	listAll := func(query string) func() error {
		return func() error {
			return parallel(lists, 1, func(int) error { return o.api.do(ctx, "GET", o.url+query, nil, nil) })
		}
	}
	if err := b.rate(ctx, r, "cached", lists*b.workloads, listAll("?resourceVersion=0")); err != nil {
		return err
	}
	return b.rate(ctx, r, "listed", lists*b.workloads, listAll(""))
}

// requireRelease checks that the side has stored every object, with its owner.
func (o objects) requireRelease(ctx context.Context, release int) error {
	var list struct {
		Items []struct {
			Metadata struct{ ManagedFields []struct{ Manager string } }
			Spec     struct{ Env map[string]string }
		}
	}
	if err := o.api.do(ctx, "GET", o.url, nil, &list); err != nil {
		return err
	}
	stored := 0
	for _, item := range list.Items {
		if item.Spec.Env["RELEASE"] == strconv.Itoa(release) && len(item.Metadata.ManagedFields) == 1 {
			stored++
		}
	}
	if stored != o.workloads {
		return fmt.Errorf("%d of %d objects are stored as they were written", stored, o.workloads)
	}
	return nil
}
