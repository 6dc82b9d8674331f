package inventory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"berth.dev/berth/api"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, file, runDir string) (*Machine, api.Facts) {
	m, err := New(Config{File: file, Labels: map[string]string{"zone": "a"}}, hclog.NewNullLogger())
	must(t, err)
	facts, err := m.Start(t.Context(), runDir)
	must(t, err)
	return m, facts
}

// standIn puts an nvidia-smi on the PATH, and gives a function that sets its script.
func standIn(t *testing.T) func(script string) {
	dir := t.TempDir()
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func(script string) {
		const checkArguments = `[ "$1 $2" = "--query-gpu=index,uuid,name,memory.total,utilization.gpu,memory.used --format=csv,noheader,nounits" ] || exit 2`
		path := filepath.Join(dir, "nvidia-smi")
		must(t, errors.Join(os.WriteFile(path+".new", []byte("#!/bin/sh\n"+checkArguments+"\n"+script), 0o755), os.Rename(path+".new", path)))
	}
}

func listGPUs(facts api.Facts) string {
	var gpus []string
	for _, gpu := range facts.Inventory.GPUs {
		gpus = append(gpus, strings.TrimSpace(fmt.Sprintf("%d %s %s %s", gpu.Index, gpu.UUID, gpu.Model, gpu.Memory)))
	}
	return strings.Join(gpus, "; ")
}

const (
	threeGPUs = `echo "0, GPU-a, Tesla T4, 15360"; echo "1, GPU-b, NVIDIA A10, 23028"; echo "2, GPU-c, NVIDIA GB10, [N/A]"
echo "WARNING: infoROM is corrupted at gpu 0000:3B:00.0"`
	allThree  = "0 GPU-a T4 15Gi; 1 GPU-b A10 23028Mi; 2 GPU-c GB10"
	withoutB  = "0 GPU-a T4 15Gi; 2 GPU-c GB10"
	lostError = `echo "Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error"; exit 255`
)

func expectGPUs(t *testing.T, ctx context.Context, m *Machine, probes int, want string) {
	t.Helper()
	for range probes {
		if facts, _ := m.probe(ctx); listGPUs(facts) != want {
			t.Fatalf("the GPUs are %q, want %q", listGPUs(facts), want)
		}
	}
}

// One GPU of several fails. The others keep their indexes, which their tasks are bound to, across a restart too.
func TestVanishedGPULeavesAlone(t *testing.T) {
	answer, runDir := standIn(t), t.TempDir()
	answer(threeGPUs)
	m, facts := start(t, "", runDir)
	if listGPUs(facts) != allThree || m.VisibleGPUs([]int32{0, 2}) != "0,2" || m.VisibleGPUs(nil) != "" {
		t.Fatalf("the GPUs are %q, seen as %q", listGPUs(facts), m.VisibleGPUs([]int32{0, 2}))
	}
	answer(`echo "0, GPU-a, Tesla T4, 15360"; echo "1, GPU-c, NVIDIA GB10, [N/A]"`)
	expectGPUs(t, t.Context(), m, 1, withoutB)
	m, _ = start(t, "", runDir)
	expectGPUs(t, t.Context(), m, 1, withoutB)
	if first, last := m.VisibleGPUs([]int32{0}), m.VisibleGPUs([]int32{2}); first != "0" || last != "GPU-c" {
		t.Errorf("tasks see %q and %q", first, last)
	}
	answer(threeGPUs)
	expectGPUs(t, t.Context(), m, 1, allThree)
}

func TestReadingsFollowTheirGPU(t *testing.T) {
	answer := standIn(t)
	answer(threeGPUs)
	m, _ := start(t, "", t.TempDir())
	expect := func(script, gpus string, want []api.GPUReading) {
		t.Helper()
		answer(script)
		expectGPUs(t, t.Context(), m, 1, gpus)
		if got := m.GPUReadings(); !reflect.DeepEqual(got, want) {
			t.Errorf("after %s the readings are %+v, want %+v", script, got, want)
		}
	}
	const renumbered = `echo "0, GPU-a, Tesla T4, 15360, [N/A], 12"; echo "1, GPU-c, NVIDIA GB10, [N/A], %d, [N/A]"`
	for _, percent := range []uint8{97, 0} {
		expect(fmt.Sprintf(renumbered, percent), withoutB, []api.GPUReading{{Index: 0, UsedMiB: new(uint32(12))}, {Index: 2, BusyPercent: &percent}})
	}
	answer(fmt.Sprintf(renumbered, 50))
	if _, changed := m.probe(t.Context()); changed {
		t.Error("a new reading changed the facts, which would be signed and stored again")
	}
	expect("exit 18", withoutB, nil)
}

func TestLostGPUThatFailsTheWholeQuery(t *testing.T) {
	answer := standIn(t)
	answer(threeGPUs)
	m, _ := start(t, "", t.TempDir())
	answer(`case $3 in --id=GPU-a) echo "0, GPU-a, Tesla T4, 15360";; --id=GPU-c) echo "2, GPU-c, NVIDIA GB10, [N/A]";; *) ` + lostError + ";; esac")
	expectGPUs(t, t.Context(), m, failuresBeforeRollCall-1, allThree)
	expectGPUs(t, t.Context(), m, 2, withoutB)
}

func TestBrokenDriverToolsMoveNothing(t *testing.T) {
	answer := standIn(t)
	answer(threeGPUs)
	m, _ := start(t, "", t.TempDir())
	for _, script := range []string{"echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", "echo nonsense", `echo "0, GPU-a, Tesla T4, 15360"; exit 1`} {
		answer(script)
		expectGPUs(t, t.Context(), m, failuresBeforeRollCall+1, allThree)
	}
	answer("exec sleep 1000")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	expectGPUs(t, ctx, m, failuresBeforeRollCall+1, allThree)
}

func TestInventoryFile(t *testing.T) {
	standIn(t)(threeGPUs)
	path := filepath.Join(t.TempDir(), "inventory.yaml")
	write := func(text string) { must(t, os.WriteFile(path, []byte(text), 0o600)) }
	write("cpu: 64\ncapabilities: [{name: decklink, provenance: probed}]")
	m, facts := start(t, path, t.TempDir())
	have := facts.Inventory
	if _, free := m.Vitals(); have.CPU != "64" || have.Memory.Value() == 0 || listGPUs(facts) != allThree || free == nil || facts.Labels["zone"] != "a" ||
		have.Capabilities[0].Provenance != api.Claimed || have.Capabilities[1].Name != api.JobSocketCapability {
		t.Fatalf("the facts are %+v", facts)
	}

	write("cpu: many")
	if _, err := New(Config{File: path}, nil); err == nil || m.readFile() == nil {
		t.Error("a bad file was accepted")
	}
	if facts, changed := m.probe(t.Context()); changed {
		t.Errorf("a bad file changed the facts to %+v", facts)
	}

	write("memory: 1Ti\ngpus: []")
	reload := make(chan os.Signal, 1)
	reload <- syscall.SIGHUP
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	m.Watch(ctx, reload, func(changed api.Facts) error {
		facts = changed
		cancel()
		return nil
	})
	if load, free := m.Vitals(); facts.Inventory.Memory != "1Ti" || listGPUs(facts) != "" || free != nil || load == nil {
		t.Errorf("after a reload the facts are %+v, with load %v and free memory %v", facts, load, free)
	}
}
