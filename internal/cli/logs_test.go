package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
)

func TestLogsOfTasksAndWorkloads(t *testing.T) {
	f := newFixture(t)
	f.setLogs(func(task *fsm.Task, options api.LogOptions) io.Reader {
		return strings.NewReader(fmt.Sprintf("index %d\nprevious %t, tail %d", task.Index, options.Previous, options.TailLines))
	})
	f.berth("apply -f -", workloadYAML("job", "mode: Batch", "replicas: 3", "restart: {policy: OnFailure}")).exits(exitDone)
	first, second := f.startTask("job", 0, doneState), f.startTask("job", 1, crashedState(2))
	f.berth("logs --tail 5 "+first.Name(), "").prints("index 0\nprevious false, tail 5")
	f.berth("logs job --previous", "").prints("index 1\nprevious true, tail 0")
	f.berth("logs job", "").prints(fmt.Sprintf(
		"[%s] index 0\n[%[1]s] previous false, tail 0\n[%s] index 1\n[%[2]s] previous false, tail 0\n", first.Name(), second.Name()))
	f.berth("logs absent", "").exits(exitFailed, "not found")

	follow := f.berth("logs job -f --tail 5", "")
	follow.awaitOutput("[" + second.Name() + "] previous false, tail 5\n")
	third := f.startTask("job", 2, doneState)
	follow.awaitOutput("[" + third.Name() + "] previous false, tail 0\n")
	done := doneState
	done.Attempt = 3
	f.report(second, done)
	follow.exits(exitDone)
}

func TestFollowResumesABrokenStream(t *testing.T) {
	for stored, want := range map[string]string{"one\ntwo\n": "one\ntwo\n", "rotated away\n": "one\ntwlatest\n"} {
		t.Run(stored, func(t *testing.T) {
			f := newFixture(t)
			broken := false
			f.setLogs(func(_ *fsm.Task, options api.LogOptions) io.Reader {
				if !broken {
					broken = true
					return io.MultiReader(strings.NewReader("one\ntw"), iotest.ErrReader(errors.New("the node went away")))
				}
				if options.TailLines == 1 {
					return strings.NewReader("latest\n")
				}
				return strings.NewReader(stored)
			})
			f.berth("apply -f -", workloadYAML("web")).exits(exitDone)
			f.berth("logs -f "+f.startTask("web", 0, runningState).Name(), "").prints(want)
		})
	}
}

func TestFollowSaysThatAJobFailed(t *testing.T) {
	f := newFixture(t)
	f.setLogs(func(*fsm.Task, api.LogOptions) io.Reader { return strings.NewReader("") })
	f.berth("apply -f -", workloadYAML("job", "mode: Batch")).exits(exitDone)
	f.startTask("job", 0, api.TaskState{Phase: api.PhaseFailed, Attempt: 1, Finished: true, Outcome: &api.Outcome{Error: "cannot run app"}})
	f.berth("logs -f job", "").exits(exitDone, "cannot run app")
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestFollowFailsWhenItCannotPrint(t *testing.T) {
	f := newFixture(t)
	f.setLogs(func(*fsm.Task, api.LogOptions) io.Reader { return strings.NewReader("result\n") })
	f.berth("apply -f -", workloadYAML("job", "mode: Batch")).exits(exitDone)
	f.startTask("job", 0, doneState)
	var stderr lockedBuffer
	code := Run(t.Context(), []string{"--kubeconfig", f.kubeconfig, "logs", "-f", "job"}, nil, fullDisk{}, &stderr)
	if code != exitFailed || !strings.Contains(stderr.String(), "no space") {
		t.Errorf("exit code %d: %s", code, stderr.String())
	}
}

func TestRunExitsWithTheCodeAndCleansUp(t *testing.T) {
	f := newFixture(t)
	f.setLogs(func(*fsm.Task, api.LogOptions) io.Reader { return strings.NewReader("hello\n") })
	created := func() bool { return f.State().View().Get(api.KindWorkload, api.DefaultNamespace, "job") != nil }

	run := f.berth("run --name job app -n 1", "")
	f.await("the workload", created)
	failed := crashedState(1)
	failed.Phase, failed.Finished = api.PhaseExhausted, true
	f.startTask("job", 0, failed)
	if out := run.exits(7); out != "hello\n" || created() {
		t.Errorf("printed %q; the workload is left: %t", out, created())
	}

	run = f.berth("run --name job --gpu 2 -- app", "")
	f.await("the workload", created)
	f.plan("job", fsm.WorkloadPlan{Verdict: &fsm.Verdict{WaitingReason: "NoRoom", Waiting: "no node has 2 GPUs"}})
	run.awaitOutput("waiting: no node has 2 GPUs")
	run.interrupt()
	if run.exits(exitInterrupted); created() {
		t.Error("an interrupted run left its workload")
	}
}
