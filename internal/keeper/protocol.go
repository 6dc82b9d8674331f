// Package keeper is the process that holds a node's tasks, their output and their exit codes, so that the agent can
// come and go. It starts and stops what it is told to, and decides nothing. Client is the agent's end of it.
package keeper

import (
	"syscall"
	"time"

	"berth.dev/berth/internal/uptime"
)

// protocolVersion rises only when an agent could no longer drive an older keeper.
// Both ends skip fields that they do not know, so adding one needs no new version.
const protocolVersion = 1

// hello opens a connection.
type hello struct {
	Version int `msgpack:"version"`
	// Shutdown asks the keeper to end every task and exit. Any version obeys it.
	Shutdown bool `msgpack:"shutdown"`
	// Tethered asks for the same once this connection closes.
	Tethered bool `msgpack:"tethered"`
}

// Welcome is the keeper's answer to an agent that attaches.
type Welcome struct {
	Version int    `msgpack:"version"`
	PID     int    `msgpack:"pid"`
	Layout  Layout `msgpack:"layout"`
	// Unenforced says why CPU and memory limits have no effect here. It is empty if they do.
	Unenforced string   `msgpack:"unenforced"`
	Records    []Record `msgpack:"records"`
}

// Key names a process: a task's latest attempt or, if Probe is not 0, one run of its probe.
// A probe leaves no record and no output, and ends when the agent detaches.
type Key struct {
	Task  uint64 `msgpack:"task"`
	Probe uint64 `msgpack:"probe"`
}

// Request is an order from the agent. Its parts take effect in the order of the fields.
type Request struct {
	Key Key `msgpack:"key"`
	// Note replaces what the keeper stores for the agent with the task's record.
	Note []byte `msgpack:"note"`
	// Start is ignored while the key's process has not ended.
	Start *Command `msgpack:"start"`
	// Lease moves a running process's Deadline, if it has one, to this later time.
	Lease uptime.Instant `msgpack:"lease"`
	// Stop sends the stop signal, once, and kills the process after this long. A later Stop can only shorten the wait.
	Stop *time.Duration `msgpack:"stop"`
	// Forget drops the record of a task that has ended. Its logs stay.
	Forget bool `msgpack:"forget"`
}

// Command is a process to start. The keeper never stores or logs it, since it may hold Secrets.
type Command struct {
	Attempt uint32   `msgpack:"attempt"`
	Path    string   `msgpack:"path"`
	Args    []string `msgpack:"args"`
	Env     []string `msgpack:"env"`
	Dir     string   `msgpack:"dir"`
	// User is nil for the keeper's own.
	User *User `msgpack:"user"`
	// LowPorts lets User bind ports below 1024.
	LowPorts bool `msgpack:"lowPorts"`
	// MilliCPU and Memory are limits. 0 means none.
	MilliCPU   int64          `msgpack:"cpu"`
	Memory     int64          `msgpack:"memory"`
	StopSignal syscall.Signal `msgpack:"signal"`
	// Grace applies when the keeper itself shuts down.
	Grace time.Duration `msgpack:"grace"`
	// Deadline, unless it is 0, is when the keeper kills the process and its descendants.
	Deadline uptime.Instant `msgpack:"deadline"`
}

// User is who a process runs as.
type User struct {
	UID    uint32   `msgpack:"uid"`
	GID    uint32   `msgpack:"gid"`
	Groups []uint32 `msgpack:"groups"`
}

// Record is what the keeper knows of a process. It sends one, without the Note, when the process starts and when it ends.
type Record struct {
	Key       Key            `msgpack:"key"`
	Attempt   uint32         `msgpack:"attempt"`
	PID       int32          `msgpack:"pid"`
	StartedAt uptime.Instant `msgpack:"started"`
	// Exit is set once the process and all its descendants are gone, and their output is written.
	Exit *Exit  `msgpack:"exit"`
	Note []byte `msgpack:"note"`
}

// Exit says how a process ended.
type Exit struct {
	At uptime.Instant `msgpack:"at"`
	// Code is the exit status, or 128 plus Signal.
	Code   int32          `msgpack:"code"`
	Signal syscall.Signal `msgpack:"signal"`
	// Stopped means that a Stop reached the process before it exited.
	Stopped     bool `msgpack:"stopped"`
	OutOfMemory bool `msgpack:"oom"`
	// Lost means that it ended because a keeper did, so that Code says nothing about its work.
	Lost bool `msgpack:"lost"`
	// Lapsed means that its Deadline passed.
	Lapsed bool `msgpack:"lapsed"`
	// StartError is why it never ran, and Fatal that the program itself is missing or cannot be run.
	StartError string `msgpack:"startError"`
	Fatal      bool   `msgpack:"fatal"`
}
