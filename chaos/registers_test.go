package chaos

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
	"berth.dev/berth/test/harness"
)

const (
	// Each register is a Secret, since nothing but clients changes one. Its value is an annotation.
	valueAnnotation = "value"
	requestTimeout  = 3 * time.Second
	requestPause    = 100 * time.Millisecond
)

var registerNames = []string{"r1", "r2", "r3", "r4"}

// registers is the clients that read and write, and what they have learnt.
type registers struct {
	*cluster
	history *history

	mu sync.Mutex
	// changes has every version of a Secret that a write or a read has returned.
	changes []change
	// entries has the outcome of creating each entry: a Secret that nothing overwrites, so that its loss would show.
	entries map[string]outcome
}

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return done
	case client.IsOutcomeUnknown(err):
		return unknown
	}
	return refused
}

// start gives each server two clients that know no other, and adds two that fail over.
func (r *registers) start(w *crew, o *operator) {
	for _, name := range registerNames {
		_, err := r.Client.Create(r.t.Context(), &api.Secret{Name: name})
		harness.Must(r.t, err)
	}
	r.entries = map[string]outcome{}
	for user := range 2 * (servers + 1) {
		via, random := harness.Connect(r.t, r.Kubeconfig), r.random(100+user)
		if user/2 < servers {
			via = r.Servers[user/2].Client()
		}
		w.repeat(requestPause, func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			// One of each pair only reads, or both would soon be stuck in a write to a server that is cut off.
			switch key, choice := pick(random, registerNames), random.IntN(5); {
			case user%2 == 0 && choice == 0:
				o.readCatalog(ctx, via)
			case user%2 == 0:
				r.read(ctx, via, key)
			case choice == 0:
				r.enter(ctx, via, random)
			case choice <= 2:
				r.write(ctx, via, key)
			default:
				r.swap(ctx, via, key)
			}
		})
	}
}

func (r *registers) record(op operation, secret *api.Secret, err error) {
	op.ended, op.outcome = time.Now(), outcomeOf(err)
	r.history.add(op)
	r.learn(secret)
}

func (r *registers) learn(secret *api.Secret) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if secret != nil {
		r.changes = append(r.changes, changeOf(secret))
	}
}

func (r *registers) read(ctx context.Context, via *client.Client, key string) *api.Secret {
	op := r.history.begin(read, key)
	secret, err := via.Get[api.Secret](ctx, "", key)
	if apierrors.IsNotFound(err) {
		r.t.Errorf("register %s is lost", key)
	} else if err == nil {
		op.value = secret.Annotations[valueAnnotation]
		r.record(op, secret, nil)
	}
	return secret
}

func (r *registers) write(ctx context.Context, via *client.Client, key string) {
	op := r.history.begin(write, key)
	op.value = newName()
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %q}}}`, valueAnnotation, op.value)
	secret, err := via.Patch[api.Secret](ctx, "", key, types.MergePatchType, patch)
	r.record(op, secret, err)
}

func (r *registers) swap(ctx context.Context, via *client.Client, key string) {
	secret := r.read(ctx, via, key)
	if secret == nil {
		return
	}
	op := r.history.begin(swap, key)
	op.expected, op.value = secret.Annotations[valueAnnotation], newName()
	secret.Annotations = map[string]string{valueAnnotation: op.value}
	secret, err := via.Replace(ctx, secret)
	r.record(op, secret, err)
}

// enter creates an entry. Some are preceded by enough ballast that a long run takes many snapshots, and sends them.
func (r *registers) enter(ctx context.Context, via *client.Client, random *rand.Rand) {
	if random.IntN(4) == 0 {
		ballast := &api.Secret{Name: "ballast", Namespace: ballastNamespace, Data: map[string][]byte{newName(): make([]byte, 128<<10)}}
		_, _ = via.Apply(ctx, ballast) // only its weight matters
	}
	name := newName()
	secret, err := via.Create(ctx, &api.Secret{Name: name})
	r.learn(secret)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries[name] = outcomeOf(err)
}

const ballastNamespace = "ballast"

// finish reads every register once more, and checks each server's own copy of the entries.
func (r *registers) finish() {
	r.t.Helper()
	for _, key := range registerNames {
		harness.Await(r.t, "a last read", func() error {
			if r.read(r.t.Context(), r.Client, key) == nil {
				return fmt.Errorf("%s was not read", key)
			}
			return nil
		})
	}
	for _, server := range r.Servers {
		via := server.Client()
		harness.Await(r.t, server.Name+" to hold each acknowledged entry, and no refused one", func() error {
			list, err := via.List[api.Secret](r.t.Context(), api.DefaultNamespace, client.ListOptions{ResourceVersion: "0"})
			if err != nil {
				return err
			}
			return checkEntries(r.entries, list.Items)
		})
	}
	counts := map[outcome]int{}
	for _, result := range r.entries {
		counts[result]++
	}
	r.t.Logf("entries: %d acknowledged and on every server, %d refused and on none, %d unknown", counts[done], counts[refused], counts[unknown])
}

func checkEntries(entries map[string]outcome, stored []api.Secret) error {
	present := map[string]bool{}
	for _, secret := range stored {
		present[secret.Name] = true
	}
	for _, name := range slices.Sorted(maps.Keys(entries)) {
		if result := entries[name]; result != unknown && present[name] != (result == done) {
			return fmt.Errorf("entry %s: acknowledged is %t, and present is %t", name, result == done, present[name])
		}
	}
	return nil
}

func changeOf(secret *api.Secret) change {
	return change{revisionOf(secret.ResourceVersion), secret.Name, secret.Annotations[valueAnnotation]}
}

func revisionOf(resourceVersion string) uint64 {
	revision, _ := strconv.ParseUint(resourceVersion, 10, 64) // 0 fails the check of order
	return revision
}
