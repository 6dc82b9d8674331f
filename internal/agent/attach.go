package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uptime"
)

// keeperLink is the agent's end of its keeper, as *keeper.Client provides it.
type keeperLink interface {
	Send(keeper.Request)
	Flush() bool
	KillGroup(pid int32)
	Close()
}

// adopt takes over the tasks of an earlier agent, and removes what it left of others.
func (a *agent) adopt(welcome *keeper.Welcome) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if filepath.Dir(welcome.Layout.Work) == keeper.MachineDir {
		a.log.Info("other users may not enter the data directory, so task files and sticky data are kept elsewhere", "directory", welcome.Layout.Work)
	}
	for _, record := range welcome.Records {
		t := a.newTask(record.Key.Task)
		if err := t.restore(record.Note); err != nil {
			return fmt.Errorf("the keeper's record of task %d: %w", t.id, err)
		}
		if t.life.Launched && record.Exit == nil {
			socket, err := a.listen(welcome.Layout, t.id, t.life.Attempts, t.user)
			if err != nil {
				a.log.Error("cannot restore a job socket", "task", t.id, "error", err)
			}
			t.socket = socket
		}
	}
	removeStrayFiles(welcome.Layout, func(id uint64) bool { return a.tasks[id] != nil })
	return nil
}

// attached brings the tasks and a keeper, new or old, into step.
func (a *agent) attached(client keeperLink, welcome *keeper.Welcome) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.ctx.Err() != nil {
		client.Close()
		return
	}
	a.keeper, a.layout = client, welcome.Layout
	records := map[uint64]keeper.Record{}
	for _, record := range welcome.Records {
		records[record.Key.Task] = record
		if a.tasks[record.Key.Task] == nil {
			client.Send(keeper.Request{Key: record.Key, Forget: true})
		}
	}
	for id, t := range a.tasks {
		record := records[id]
		t.noted = record.Note
		t.life.resume(uptime.Now())
		t.observe(&record)
	}
	for _, t := range a.tasks {
		a.drive(t)
	}
}

func (a *agent) detached() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.keeper != nil {
		a.keeper.Close()
		a.keeper = nil
	}
	for _, t := range a.tasks {
		t.stopProbing()
	}
}

// follow hears what the keeper says, and replaces it when it goes.
func (a *agent) follow(client *keeper.Client) {
	for {
		record, err := client.Receive()
		if err == nil {
			a.heard(&record)
			continue
		}
		a.detached()
		if a.ctx.Err() != nil {
			return
		}
		a.log.Warn("lost the keeper, and with it any running tasks", "error", err)
		if client = a.reattach(); client == nil {
			return
		}
	}
}

func (a *agent) reattach() *keeper.Client {
	for wait := 50 * time.Millisecond; ; wait = min(2*wait, 30*time.Second) {
		// Starting a keeper would make a deleted data directory again.
		_, err := os.Stat(filepath.Join(a.config.DataDir, "agent"))
		if err == nil {
			client, welcome, attachErr := keeper.Attach(a.ctx, a.config.DataDir, a.config.EndTasksOnExit)
			if err = attachErr; err == nil {
				a.attached(client, welcome)
				return client
			}
		}
		if a.ctx.Err() == nil {
			a.log.Error("cannot start a keeper, so no task can run", "error", err)
			a.withdrawReadiness()
		}
		if !sleep(a.ctx, wait) {
			return nil
		}
	}
}

// withdrawReadiness keeps clients from tasks that died with the keeper, until a new one has ended all their processes.
func (a *agent) withdrawReadiness() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, t := range a.tasks {
		t.life.State.Ready, t.life.State.Available = false, false
		a.report(t)
	}
}

func (a *agent) heard(record *keeper.Record) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if record.Key.Probe != 0 {
		if result := a.probes[record.Key]; result != nil && record.Exit != nil {
			result <- record.Exit
		}
	} else if t := a.tasks[record.Key.Task]; t != nil {
		t.observe(record)
		a.drive(t)
	}
}
