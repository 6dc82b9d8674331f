package api

import (
	"errors"
	"math"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const maxPort = 65535

// ParsePort reads a port written as 8080/tcp or 53/udp. A bare number is TCP.
func ParsePort(text string) (int32, Protocol, error) {
	digits, suffix, hasSuffix := strings.Cut(text, "/")
	protocol := TCP
	if hasSuffix {
		protocol = Protocol(strings.ToLower(suffix))
	}
	number, err := strconv.ParseUint(digits, 10, 16)
	if err != nil || number == 0 || protocol != TCP && protocol != UDP {
		return 0, "", errors.New("must be a port from 1 to 65535 and its protocol, such as 8080/tcp or 53/udp")
	}
	return int32(number), protocol, nil
}

// ValidateInventory checks what a node has. Reservations may exceed it, or name a GPU that is gone.
func ValidateInventory(inventory *Inventory, path *field.Path) field.ErrorList {
	var c checker
	c.inventory(inventory, path)
	return c.errs
}

// ValidateFacts checks what a node says of itself.
func ValidateFacts(facts *Facts) field.ErrorList {
	var c checker
	c.line(field.NewPath("address"), facts.Address, MaxNameBytes)
	c.labels(field.NewPath("labels"), facts.Labels)
	c.inventory(&facts.Inventory, field.NewPath("inventory"))
	types := map[string]bool{}
	for at, condition := range c.list(field.NewPath("conditions"), facts.Conditions, MaxEntries) {
		c.name(at.Child("type"), condition.Type)
		c.distinct(at.Child("type"), types, condition.Type)
		c.oneOf(at.Child("status"), condition.Status, metav1.ConditionTrue, metav1.ConditionFalse, metav1.ConditionUnknown)
		c.line(at.Child("reason"), condition.Reason, MaxNameBytes)
		c.size(at.Child("message"), len(condition.Message), MaxTextBytes)
	}
	return c.errs
}

func (c *checker) nodeSpec(spec *NodeSpec, path *field.Path) {
	c.oneOf(path.Child("trust"), spec.Trust, trustTiers...)
	c.between(path.Child("utilizationCap"), spec.Cap(), 0, 1)
	if drain := spec.Drain; drain != nil {
		c.line(path.Child("drain", "id"), drain.ID, MaxNameBytes)
		c.duration(path.Child("drain", "deadline"), drain.Deadline)
	}
}

func (c *checker) nodeStatus(status *NodeStatus, path *field.Path) {
	c.oneOf(path.Child("liveness"), status.Liveness, Alive, Suspect, Dead, Unknown)
	c.line(path.Child("address"), status.Address, MaxNameBytes)
	c.figure(path.Child("load"), valueOr(status.Load, 0))
	c.bytes(path.Child("freeMemory"), status.FreeMemory)
	c.inventory(&status.Inventory, path.Child("inventory"))
}

func (c *checker) figure(path *field.Path, value float64) {
	if !(0 <= value && value <= math.MaxFloat64) {
		c.invalid(path, value, "must be a number, and not negative")
	}
}

func (c *checker) amounts(path *field.Path, cpu, memory Quantity, capacity float64) {
	c.cores(path.Child("cpu"), cpu)
	c.bytes(path.Child("memory"), memory)
	c.between(path.Child("capacity"), capacity, 0, MaxCapacity)
}

func (c *checker) inventory(inventory *Inventory, path *field.Path) {
	c.amounts(path, inventory.CPU, inventory.Memory, inventory.Capacity)
	indexes, uuids := map[int32]bool{}, map[string]bool{}
	for at, gpu := range c.list(path.Child("gpus"), inventory.GPUs, MaxEntries) {
		c.gpuIndex(at.Child("index"), indexes, gpu.Index)
		if gpu.UUID != "" {
			c.name(at.Child("uuid"), gpu.UUID)
			c.distinct(at.Child("uuid"), uuids, gpu.UUID)
		}
		c.line(at.Child("model"), gpu.Model, MaxNameBytes)
		c.bytes(at.Child("memory"), gpu.Memory)
	}
	c.capabilities(path.Child("capabilities"), inventory.Capabilities)
	c.reserved(&inventory.Reserved, path.Child("reserved"))
}

func (c *checker) reserved(reserved *Reserved, path *field.Path) {
	c.amounts(path, reserved.CPU, reserved.Memory, reserved.Capacity)
	ports := map[string]bool{}
	for at, text := range c.list(path.Child("ports"), reserved.Ports, 2*maxPort) {
		if number, protocol, err := ParsePort(text); err != nil {
			c.invalid(at, text, "%v", err)
		} else {
			c.distinctPort(at, ports, number, protocol)
		}
	}
	indexes := map[int32]bool{}
	for at, gpu := range c.list(path.Child("gpus"), reserved.GPUs, MaxEntries) {
		c.gpuIndex(at.Child("index"), indexes, gpu.Index)
		c.between(at.Child("share"), gpu.Share, 0, 1)
	}
	c.capabilities(path.Child("capabilities"), reserved.Capabilities)
}

func (c *checker) distinctPort(path *field.Path, seen map[string]bool, number int32, protocol Protocol) {
	c.distinct(path, seen, strconv.Itoa(int(number))+"/"+string(protocol))
}

func (c *checker) gpuIndex(path *field.Path, seen map[int32]bool, index int32) {
	c.between(path, index, 0, MaxEntries-1)
	c.distinct(path, seen, index)
}

func (c *checker) capabilities(path *field.Path, capabilities []Capability) {
	for at, capability := range c.list(path, capabilities, MaxEntries) {
		c.capability(at, capability.Name, capability.Attributes)
		c.between(at.Child("count"), capability.Units(), 0, MaxUnits)
		c.figure(at.Child("value"), capability.Value)
		c.oneOf(at.Child("provenance"), capability.Provenance, provenances...)
	}
}

func (c *checker) capability(path *field.Path, name string, attributes map[string]string) {
	c.name(path.Child("name"), name)
	path = path.Child("attributes")
	for _, key := range c.keys(path, attributes) {
		c.name(path.Key(key), key)
		c.line(path.Key(key), attributes[key], MaxTextBytes)
	}
}
