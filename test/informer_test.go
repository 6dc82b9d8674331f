package test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

// mirror is client-go's dynamic informer of Workloads, and what its handlers were told.
type mirror struct {
	cache.SharedInformer
	// loads counts how often it has started from nothing.
	loads atomic.Int32

	mu   sync.Mutex
	told []string // such as "add w7 3", for round 3
}

// startMirror builds the informer as the package dynamicinformer does, without compiling every Kubernetes client.
func startMirror(t *testing.T, server *harness.Member) *mirror {
	t.Helper()
	credentials, err := client.ReadKubeconfig(server.Kubeconfig())
	harness.Must(t, err)
	kube, err := dynamic.NewForConfig(&rest.Config{
		Host: "https://" + server.Address, ServerName: "berth", CAData: credentials.CA, CertData: credentials.Certificate, KeyData: credentials.Key,
	})
	harness.Must(t, err)
	workloads, m := kube.Resource(api.KindWorkload.Resource().GroupResource().WithVersion(api.Version)), new(mirror)
	m.SharedInformer = cache.NewSharedInformer(cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			m.loads.Add(1)
			return workloads.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if options.SendInitialEvents != nil {
				m.loads.Add(1)
			}
			return workloads.Watch(ctx, options)
		},
	}, kube), new(unstructured.Unstructured), 0)
	_, err = m.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { m.note("add", obj) },
		UpdateFunc: func(_, obj any) { m.note("update", obj) },
		DeleteFunc: func(obj any) { m.note("delete", obj) },
	})
	harness.Must(t, err)
	go m.RunWithContext(t.Context())
	if !cache.WaitForCacheSync(t.Context().Done(), m.HasSynced) {
		t.Fatal("the informer did not start")
	}
	return m
}

func (m *mirror) note(event string, obj any) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if workload, ok := obj.(*unstructured.Unstructured); ok { // otherwise it is a deletion that was found by loading again
		round, _, _ := unstructured.NestedInt64(workload.Object, "spec", "priority")
		m.told = append(m.told, fmt.Sprint(event, " ", workload.GetName(), " ", round))
	}
}

// awaitInStep waits until the informer holds every workload at its present version, and nothing else.
func (m *mirror) awaitInStep(t *testing.T, c *harness.Cluster) {
	t.Helper()
	list, err := c.Client.List[api.Workload](t.Context(), "", client.ListOptions{})
	harness.Must(t, err)
	want := map[string]string{}
	for _, workload := range list.Items {
		want[workload.Name] = workload.ResourceVersion
	}
	harness.Await(t, "the informer to be in step", func() error {
		got := map[string]string{}
		for _, obj := range m.GetStore().List() {
			got[obj.(metav1.Object).GetName()] = obj.(metav1.Object).GetResourceVersion()
		}
		if !maps.Equal(got, want) {
			return fmt.Errorf("it has %v, want %v", got, want)
		}
		return nil
	})
}

const roundSize, roundShift = 400, 100

// commitRound drops the oldest workloads, adds as many, and changes the rest. It returns what an informer should be told.
func commitRound(t *testing.T, c *harness.Cluster, round int) (events []string) {
	t.Helper()
	plan := &api.Commit{Spec: api.CommitSpec{Prune: true}}
	first := round * roundShift
	for i := first - roundShift; i < first+roundSize; i++ {
		name, event := "w"+strconv.Itoa(i), "update"
		if i < first {
			if round > 1 {
				events = append(events, fmt.Sprint("delete ", name, " ", round-1))
			}
			continue
		}
		if round == 1 || i >= first+roundSize-roundShift {
			event = "add"
		}
		events = append(events, fmt.Sprint(event, " ", name, " ", round))
		spec := api.WorkloadSpec{Command: []string{"true"}, Replicas: new(int32(0)), Priority: int32(round)}
		plan.Spec.Workloads = append(plan.Spec.Workloads, api.CommitWorkload{Name: name, Spec: spec})
	}
	commit, err := c.Client.Commit(t.Context(), plan)
	harness.Must(t, err)
	commit, err = c.Client.AwaitCommit(t.Context(), commit, nil)
	harness.Must(t, err)
	requireEqual(t, "the commit's phase", commit.Status.Phase, api.CommitActive)
	return events
}

func TestAnInformerStaysExactlyInStep(t *testing.T) {
	t.Parallel()
	c := harness.Start(t, 3, 0)
	leader, followers := c.Leader(), c.Followers()
	m := startMirror(t, followers[0])

	// Through a killed leader it is told of each change once, and never has to load again.
	var want []string
	round := 1
	for ; len(want) < 10_000; round++ {
		if want = append(want, commitRound(t, c, round)...); round == 10 {
			leader.Kill() // while that round's events are on their way
			c.AwaitQuorum()
		}
	}
	slices.Sort(want)
	harness.Await(t, "every change", func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		if got := slices.Sorted(slices.Values(m.told)); !slices.Equal(got, want) {
			return fmt.Errorf("it was told of %d changes, want %d", len(got), len(want))
		}
		return nil
	})
	m.awaitInStep(t, c)
	requireEqual(t, "loads", m.loads.Load(), 1)

	// It misses a round, which the servers then know only from their snapshots.
	c.StartAll()
	followers[0].Stop()
	commitRound(t, c, round)
	last := "metadata.name=w" + strconv.Itoa(round*roundShift+roundSize-1)
	for _, server := range []*harness.Member{followers[1], leader} {
		own := server.Client()
		harness.Await(t, server.Name+" to apply the round", func() error {
			list, err := own.List[api.Workload](t.Context(), "", client.ListOptions{FieldSelector: last, ResourceVersion: "0"})
			if err == nil && len(list.Items) == 0 {
				return errors.New("it is behind")
			}
			return err
		})
	}
	followers[1].Stop()
	leader.Stop()
	c.StartAll()
	m.awaitInStep(t, c)
	if m.loads.Load() == 1 {
		t.Error("the informer resumed, so no server had lost its window")
	}
	commitRound(t, c, round+1)
	m.awaitInStep(t, c)
}
