package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"berth.dev/berth/api"
	"berth.dev/berth/client"
)

func number(n float64) string { return strconv.FormatFloat(n, 'g', 10, 64) }

// readable rounds down what the kernel counts in Ki.
func readable(memory api.Quantity) api.Quantity {
	const mebibyte = 1 << 20
	if bytes := memory.Value(); strings.HasSuffix(string(memory), "Ki") && bytes >= mebibyte {
		return api.Bytes(bytes / mebibyte * mebibyte)
	}
	return memory
}

func (d description) node(ctx context.Context, node *api.Node) error {
	status := node.Status
	d.field("ID", status.ID)
	d.field("Address", status.Address)
	d.field("Liveness", status.Liveness)
	d.field("Trust", node.Spec.Trust)
	d.field("Cordoned", node.Spec.Unschedulable)
	if drain := status.Drain; drain != nil {
		d.field("Drain", fmt.Sprintf("%s, %s left, deadline %s", drain.Phase, count(drain.Remaining, "task"), drain.Deadline.UTC().Format(time.RFC3339)))
		for _, reason := range drain.Blocked {
			d.field("Blocked by", reason)
		}
	}
	if status.Load != nil {
		d.field("Load", fmt.Sprintf("%.0f%%", 100**status.Load))
	}
	d.field("Free memory", status.FreeMemory)
	if status.FactsExpireAt != nil {
		d.field("Facts expire", status.FactsExpireAt.UTC().Format(time.RFC3339))
	}
	d.field("Reserved ports", strings.Join(status.Inventory.Reserved.Ports, ", "))
	d.conditions(status.Conditions)
	tasks, err := d.client.List[api.Task](ctx, "", client.OnNode(node.Name))
	if err != nil {
		return err
	}
	residents := slices.DeleteFunc(tasks.Items, func(task api.Task) bool { return task.Status.FinishedAt != nil })
	d.usage(node, residents)
	d.claims(residents)
	return nil
}

// usage sets what the node has against what is reserved outside berth, and what its tasks claim.
func (d description) usage(node *api.Node, residents []api.Task) {
	var cpu, memory int64
	var capacity float64
	shares, units := map[int32]float64{}, map[string]int32{}
	for _, task := range residents {
		request := task.Spec.Resources
		cpu, memory, capacity = cpu+request.CPU.Milli(), memory+request.Memory.Value(), capacity+request.Capacity
		for _, index := range task.Spec.GPUs {
			shares[index] += cmp.Or(request.GPU, &api.GPURequest{}).Fraction()
		}
		for _, device := range task.Spec.Devices {
			units[describeDevice(device.Name, device.Attributes)] += device.Count
		}
	}
	inventory, reserved := node.Status.Inventory, node.Status.Inventory.Reserved
	d.heading("Resources")
	d.indented("RESOURCE", "TOTAL", "RESERVED", "CLAIMED")
	d.indented("cpu", cmp.Or(inventory.CPU, "0"), cmp.Or(reserved.CPU, "0"), api.MilliCores(cpu))
	d.indented("memory", cmp.Or(readable(inventory.Memory), "0"), cmp.Or(reserved.Memory, "0"), api.Bytes(memory))
	if inventory.Capacity > 0 {
		total := number(inventory.Capacity)
		if limit := node.Spec.Cap(); limit < 1 {
			total += fmt.Sprintf(" (%s usable)", number(limit*inventory.Capacity))
		}
		d.indented("capacity", total, number(reserved.Capacity), number(capacity))
	}
	for _, gpu := range inventory.GPUs {
		taken := "0"
		if i := slices.IndexFunc(reserved.GPUs, func(r api.ReservedGPU) bool { return r.Index == gpu.Index }); i >= 0 {
			if taken = number(reserved.GPUs[i].Share); reserved.GPUs[i].Exclusive {
				taken = "all"
			}
		}
		d.indented(fmt.Sprintf("GPU %d %s %s", gpu.Index, gpu.Model, gpu.Memory), 1, taken, number(shares[gpu.Index]))
	}
	for _, capability := range inventory.Capabilities {
		name, total := describeDevice(capability.Name, capability.Attributes), float64(capability.Units())
		d.indented(name+", "+string(cmp.Or(capability.Provenance, api.Claimed)), number(cmp.Or(capability.Value, total)), "-", units[name])
	}
	for _, capability := range reserved.Capabilities {
		d.indented(describeDevice(capability.Name, capability.Attributes), "-", capability.Units(), "-")
	}
}

func (d description) claims(residents []api.Task) {
	d.heading("Claims")
	if len(residents) == 0 {
		d.indented("none")
		return
	}
	d.indented("NAMESPACE", "TASK", "PHASE", "CPU", "MEMORY", "CAPACITY", "HOLDS")
	for _, task := range residents {
		request, holds := task.Spec.Resources, describeBinding(task.Spec.Binding)
		if request.GPU != nil && request.GPU.Fraction() < 1 {
			holds += fmt.Sprintf(" (GPU share %s)", number(request.GPU.Fraction()))
		}
		d.indented(task.Namespace, task.Name, phaseOf(&task), cmp.Or(request.CPU, "-"), cmp.Or(request.Memory, "-"), number(request.Capacity), cmp.Or(holds, "-"))
	}
}
