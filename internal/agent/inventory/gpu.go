package inventory

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/durable"
)

const (
	queryFields  = "index,uuid,name,memory.total,utilization.gpu,memory.used"
	queryTimeout = 30 * time.Second
	// After this many failed queries in a row, each GPU is asked for by itself.
	failuresBeforeRollCall = 3
)

// device is a GPU that has been seen since the machine booted. It keeps its index, even while it is gone.
type device struct {
	api.GPU
	Gone bool `json:"gone"`
	// Position is its place among those present, in nvidia-smi's order.
	Position int32 `json:"position"`
}

type gpuFile struct {
	Devices []device `json:"devices"`
}

// gpuProber follows the machine's GPUs through nvidia-smi.
type gpuProber struct {
	path     string
	log      hclog.Logger
	devices  []device // by index
	failures int
	// output is what the latest query for all GPUs printed.
	output string
	// running is the answer of a query that has not come back. A driver fault can make it unkillable.
	running chan answer
}

// answer is the outcome of one run of nvidia-smi.
type answer struct {
	output string
	err    error
}

func openGPUProber(path string, log hclog.Logger) (gpuProber, error) {
	stored, err := readMemo[gpuFile](path, log)
	return gpuProber{path: path, log: log, devices: stored.Devices}, err
}

// probe gives the devices. They change only when nvidia-smi says so: never because it hangs or fails.
func (p *gpuProber) probe(ctx context.Context) []device {
	if _, err := exec.LookPath("nvidia-smi"); err != nil {
		p.output = ""
		return p.devices
	}
	all := p.query(ctx)
	p.output = all.output
	present := parseGPUs(all.output)
	if all.err == nil && (len(present) > 0 || strings.TrimSpace(all.output) == "") {
		p.failures = 0
	} else {
		if p.failures++; p.failures == 1 {
			p.log.Warn("nvidia-smi failed; the GPUs stay as they were", "error", all.err, "output", strings.TrimSpace(all.output))
		}
		if p.failures < failuresBeforeRollCall {
			return p.devices
		}
		present = p.rollCall(ctx, all, present)
	}
	if devices := merge(p.devices, present); !slices.Equal(devices, p.devices) {
		p.devices = devices
		p.log.Info("the GPUs have changed", "present", len(present))
		if err := durable.WriteJSON(p.path, memoFormat, &gpuFile{devices}); err != nil {
			p.log.Warn("cannot record the GPUs' indexes", "error", err)
		}
	}
	return p.devices
}

// rollCall finds the GPUs that are left when one that is lost makes the query for all of them fail.
func (p *gpuProber) rollCall(ctx context.Context, all answer, present []api.GPU) []api.GPU {
	for _, known := range p.devices {
		if slices.ContainsFunc(present, func(gpu api.GPU) bool { return gpu.UUID == known.UUID }) {
			continue
		}
		gone := known.Gone
		if all.saysLost() {
			one := p.query(ctx, "--id="+known.UUID)
			gone = one.saysLost() && !strings.Contains(one.output, known.UUID+",") || gone && one.err != nil
		}
		if !gone {
			present = append(present, known.GPU)
		}
	}
	slices.SortStableFunc(present, func(a, b api.GPU) int { return cmp.Compare(a.Index, b.Index) })
	return present
}

// saysLost tells a GPU that has gone from a driver that is not working.
func (a answer) saysLost() bool {
	const notFound, fallenOffTheBus = 6, 15 // from nvidia-smi's manual
	exit, _ := errors.AsType[*exec.ExitError](a.err)
	return exit != nil && (exit.ExitCode() == notFound || exit.ExitCode() == fallenOffTheBus) ||
		strings.Contains(a.output, "Unable to determine the device handle")
}

// query runs nvidia-smi, never more than one at a time.
func (p *gpuProber) query(ctx context.Context, args ...string) answer {
	if p.running != nil {
		select {
		case <-p.running:
		default:
			return answer{err: errors.New("an earlier run has not ended")}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	command := exec.CommandContext(ctx, "nvidia-smi", append([]string{"--query-gpu=" + queryFields, "--format=csv,noheader,nounits"}, args...)...)
	command.WaitDelay = time.Second
	done := make(chan answer, 1)
	go func() {
		output, err := command.CombinedOutput()
		done <- answer{string(output), err}
	}()
	select {
	case result := <-done:
		p.running = nil
		return result
	case <-ctx.Done():
		p.running = done
		return answer{err: ctx.Err()}
	}
}

// rows splits lines such as "0, GPU-8f6d…, Tesla T4, 15360, 97, 9216". Memory is in MiB, and any figure may be "[N/A]".
func rows(output string) (all [][]string) {
	for line := range strings.Lines(output) {
		fields := strings.Split(line, ",")
		for i := range fields {
			fields[i] = strings.TrimSpace(fields[i])
		}
		all = append(all, fields)
	}
	return all
}

// parseGPUs skips warnings and garbled rows. A GPU counts without its figures of use.
func parseGPUs(output string) (gpus []api.GPU) {
	for _, fields := range rows(output) {
		index, err := strconv.ParseUint(fields[0], 10, 16)
		if err != nil || len(fields) != 4 && len(fields) != 6 || fields[1] == "" || strings.HasPrefix(fields[1], "[") {
			continue
		}
		gpu := api.GPU{Index: int32(index), UUID: fields[1], Model: api.GPUModel(fields[2])}
		if mebibytes, err := strconv.ParseUint(strings.TrimSuffix(fields[3], " MiB"), 10, 30); err == nil {
			gpu.Memory = api.Bytes(int64(mebibytes) << 20)
		}
		if len(api.ValidateInventory(&api.Inventory{GPUs: []api.GPU{gpu}}, nil)) == 0 {
			gpus = append(gpus, gpu)
		}
	}
	return gpus
}

// parseReadings finds each device's use by its UUID, since nvidia-smi's index may no longer be berth's.
func parseReadings(output string, devices []device) (readings []api.GPUReading) {
	all := rows(output)
	for _, d := range devices {
		at := slices.IndexFunc(all, func(fields []string) bool { return len(fields) == 6 && fields[1] == d.UUID })
		if at < 0 {
			continue
		}
		reading := api.GPUReading{Index: d.Index}
		if percent, err := strconv.ParseUint(all[at][4], 10, 8); err == nil {
			reading.BusyPercent = new(uint8(percent))
		}
		if mebibytes, err := strconv.ParseUint(all[at][5], 10, 32); err == nil {
			reading.UsedMiB = new(uint32(mebibytes))
		}
		readings = append(readings, reading)
	}
	return readings
}

// merge updates the devices with those present. nvidia-smi may renumber them, and tasks are bound to the old numbers.
func merge(known []device, present []api.GPU) []device {
	byIndex, indexOf := map[int32]device{}, map[string]int32{}
	for _, d := range known {
		byIndex[d.Index], indexOf[d.UUID] = device{GPU: d.GPU, Gone: true}, d.Index
	}
	for position, gpu := range present {
		if index, ok := indexOf[gpu.UUID]; ok {
			gpu.Index = index
		} else {
			for byIndex[gpu.Index].UUID != "" {
				gpu.Index++
			}
		}
		if gpu.Index < api.MaxEntries {
			byIndex[gpu.Index], indexOf[gpu.UUID] = device{GPU: gpu, Position: int32(position)}, gpu.Index
		}
	}
	return slices.SortedFunc(maps.Values(byIndex), func(a, b device) int { return cmp.Compare(a.Index, b.Index) })
}

// visible names GPUs for CUDA, which numbers those that it finds from 0. Indexes serve while they agree with that,
// and UUIDs after. With no devices, the indexes are the operator's.
func visible(indexes []int32, devices []device) string {
	var numbers, uuids []string
	agree := true
	for _, index := range indexes {
		numbers = append(numbers, strconv.Itoa(int(index)))
		at := slices.IndexFunc(devices, func(d device) bool { return d.Index == index })
		if at < 0 {
			uuids = append(uuids, numbers[len(numbers)-1])
			continue
		}
		uuids = append(uuids, devices[at].UUID)
		agree = agree && !devices[at].Gone && devices[at].Position == index
	}
	if agree {
		return strings.Join(numbers, ",")
	}
	return strings.Join(uuids, ",")
}
