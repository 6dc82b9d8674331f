// Package inventory finds out what a machine has, and lays the operator's inventory file over it.
package inventory

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/manifest"
)

const (
	probeEvery = 10 * time.Second
	// firstProbeWait is as long as a hung nvidia-smi may keep a node from joining.
	firstProbeWait = 3 * time.Second
)

// Config is what the operator says of a machine.
type Config struct {
	// File, if set, replaces parts of what was probed.
	File   string
	Labels map[string]string
	// Measures has the shell command that prints each perf.* figure.
	Measures map[string]string
}

// Machine is the source of a node's facts.
type Machine struct {
	config      Config
	log         hclog.Logger
	prober      gpuProber
	figuresPath string
	// stale says that the facts have changed since the last probe.
	stale chan struct{}

	mu       sync.Mutex
	file     *manifest.InventoryFile
	memory   int64
	gpus     []device
	readings []api.GPUReading
	outside  map[Port]bool
	figures  map[string]float64
	last     api.Facts
}

// New reads the inventory file, if there is one.
func New(config Config, log hclog.Logger) (*Machine, error) {
	m := &Machine{
		config: config, log: log, stale: make(chan struct{}, 1),
		file: &manifest.InventoryFile{}, outside: map[Port]bool{}, figures: map[string]float64{},
	}
	memory, err := mem.VirtualMemory()
	if err != nil {
		return nil, fmt.Errorf("probe memory: %w", err)
	}
	m.memory = int64(memory.Total)
	return m, m.readFile()
}

func (m *Machine) readFile() error {
	if m.config.File == "" {
		return nil
	}
	file, err := manifest.ReadInventory(m.config.File)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.file = file
	return nil
}

// Start gives the first facts. runDir lasts until a reboot, and so do the indexes of GPUs and measured figures.
func (m *Machine) Start(ctx context.Context, runDir string) (facts api.Facts, err error) {
	if m.prober, err = openGPUProber(filepath.Join(runDir, "gpus.json"), m.log); err != nil {
		return facts, err
	}
	if err := m.readFigures(filepath.Join(runDir, "figures.json")); err != nil {
		return facts, err
	}
	ctx, cancel := context.WithTimeout(ctx, firstProbeWait)
	defer cancel()
	facts, _ = m.probe(ctx)
	return facts, nil
}

// Watch publishes the facts whenever they change, until ctx ends.
func (m *Machine) Watch(ctx context.Context, reload <-chan os.Signal, publish func(api.Facts) error) {
	var measuring sync.WaitGroup
	defer measuring.Wait()
	measureAgain := make(chan struct{}, 1)
	measuring.Go(func() { m.keepMeasuring(ctx, measureAgain) })
	tick := time.Tick(probeEvery)
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		case <-m.stale:
		case <-reload:
			nudge(measureAgain)
			if err := m.readFile(); err != nil {
				m.log.Error("kept the inventory as it was", "error", err)
			}
		}
		if facts, changed := m.probe(ctx); changed {
			if err := publish(facts); err != nil {
				m.log.Error("kept the facts as they were", "error", err)
			}
		}
	}
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (m *Machine) probe(ctx context.Context) (facts api.Facts, changed bool) {
	m.forgetFreedPorts()
	var gpus []device
	if !m.file.Named["gpus"] { // only this goroutine writes it
		gpus = m.prober.probe(ctx)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.gpus, m.readings = gpus, parseReadings(m.prober.output, gpus)
	probed := api.Inventory{CPU: api.MilliCores(int64(runtime.NumCPU()) * 1000), Memory: api.Bytes(m.memory)}
	for _, gpu := range gpus {
		if !gpu.Gone {
			probed.GPUs = append(probed.GPUs, gpu.GPU)
		}
	}
	inventory := overlay(probed, m.file)
	inventory.Capabilities = append(inventory.Capabilities, measuredCapabilities(m.figures)...)
	inventory.Reserved.Ports = withOutsidePorts(inventory.Reserved.Ports, m.outside)
	facts = api.Facts{Labels: m.config.Labels, Inventory: inventory}
	changed, m.last = !reflect.DeepEqual(facts, m.last), facts
	return facts, changed
}

// overlay replaces what the file names. The job socket is the agent's own, so it is always there.
func overlay(probed api.Inventory, file *manifest.InventoryFile) api.Inventory {
	inventory := file.Inventory
	if !file.Named["cpu"] {
		inventory.CPU = probed.CPU
	}
	if !file.Named["memory"] {
		inventory.Memory = probed.Memory
	}
	if !file.Named["gpus"] {
		inventory.GPUs = probed.GPUs
	}
	inventory.Capabilities = nil
	for _, capability := range file.Inventory.Capabilities {
		if capability.Provenance = api.Claimed; capability.Name != api.JobSocketCapability {
			inventory.Capabilities = append(inventory.Capabilities, capability)
		}
	}
	inventory.Capabilities = append(inventory.Capabilities, api.Capability{Name: api.JobSocketCapability, Provenance: api.Probed})
	return inventory
}

// Vitals gives the load from 0 to 1 and the free memory, or nil for what is unknown.
// The machine's free memory says nothing of an amount that the inventory file claims.
func (m *Machine) Vitals() (share *float64, freeMemory *int64) {
	if average, err := load.Avg(); err == nil {
		share = new(min(average.Load1/float64(runtime.NumCPU()), 1))
	}
	m.mu.Lock()
	claimed := m.file.Named["memory"]
	m.mu.Unlock()
	if claimed {
		return share, nil
	}
	if memory, err := mem.VirtualMemory(); err == nil {
		freeMemory = new(int64(memory.Available))
	}
	return share, freeMemory
}

// GPUReadings gives the use that the latest probe saw, which is none if it failed.
func (m *Machine) GPUReadings() []api.GPUReading {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.readings
}

// VisibleGPUs is the CUDA_VISIBLE_DEVICES of a task that was given these indexes.
func (m *Machine) VisibleGPUs(indexes []int32) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return visible(indexes, m.gpus)
}
