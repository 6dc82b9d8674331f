package apiserver_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

// An informer must end with the state's objects, through a spell with no leader and a restored snapshot.
func TestInformerStaysInStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCaller(t)
		server := httptest.NewTestServer(t, c.handler)
		kube, err := dynamic.NewForConfigAndClient(&rest.Config{Host: "http://berth"}, server.Client())
		if err != nil {
			t.Fatal(err)
		}
		resource := kube.Resource(api.KindWorkload.Resource().GroupResource().WithVersion(api.Version))
		informer := cache.NewSharedInformer(&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
				return resource.List(ctx, options)
			},
			WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
				return resource.Watch(ctx, options)
			},
		}, &unstructured.Unstructured{}, 0)
		go informer.RunWithContext(t.Context())

		random := rand.New(rand.NewPCG(1, 2))
		churn := func() {
			for range 200 {
				w := &api.Workload{Namespace: api.DefaultNamespace, Name: "w" + strconv.Itoa(random.IntN(50))}
				w.Spec = api.WorkloadSpec{Command: []string{"true"}, Priority: random.Int32()}
				command := &fsm.Command{Put: fsm.NewPut(w)}
				if command.Put.Create = c.State().View().Get(api.KindWorkload, w.Namespace, w.Name) == nil; !command.Put.Create && random.IntN(3) == 0 {
					command = &fsm.Command{Delete: &fsm.Delete{Kind: api.KindWorkload, Namespace: w.Namespace, Name: w.Name}}
				}
				c.Apply(command)
			}
		}
		inStep := func(after string) {
			time.Sleep(2 * time.Minute)
			got, want := map[string]string{}, map[string]string{}
			for _, item := range informer.GetStore().List() {
				got[item.(metav1.Object).GetName()] = item.(metav1.Object).GetResourceVersion()
			}
			for w := range fsm.All[*fsm.Workload](c.State().View(), "") {
				want[w.Meta.Name] = fmt.Sprint(w.Revision)
			}
			if !maps.Equal(got, want) {
				t.Fatalf("after %s: got %v, want %v", after, got, want)
			}
		}
		churn()
		inStep("the start")
		churn()
		inStep("changes")
		for _, restore := range []bool{false, true} {
			c.Leaderless.Store(true)
			time.Sleep(5 * time.Second)
			if churn(); restore {
				c.Restore()
			}
			c.Leaderless.Store(false)
			inStep(fmt.Sprint("an election; restored: ", restore))
		}
	})
}
