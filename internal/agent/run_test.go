package agent

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"berth.dev/berth/api"
	"berth.dev/berth/transport"
)

const (
	batch   = "mode: Batch"
	forever = "command: [sleep, '1000']\n"
	quickly = "backoff: {first: 1ms}"
)

// scatter leaves descendants that a process group, a session or a variable would not find. They ignore SIGTERM.
const scatter = `(trap '' TERM; sleep 1000 & echo $! > a; setsid sleep 1000 & echo $! > b
env -i setsid sh -c 'sleep 1000 & echo $! > c' </dev/null >/dev/null 2>&1)
echo pids $$ $(cat a b c); `

func expectGone(t testing.TB, pids []int) {
	t.Helper()
	for _, pid := range pids {
		if alive(pid) {
			t.Errorf("process %d of %v is alive: %q", pid, pids, commandLine(pid))
		}
	}
}

func TestHowTasksEnd(t *testing.T) {
	cases := []struct{ spec, want string }{
		{shell("true", batch), "succeeded #1 finished code 0"},
		{shell("exit 3", batch), "exhausted #1 finished code 3: exited with code 3"},
		{shell("kill -9 $$", batch), "exhausted #1 finished code 137: killed by SIGKILL"},
		{shell("exit 4", "restart: {maxRetries: 2, "+quickly+"}"), "exhausted #3 finished code 4"},
		{shell("[ $BERTH_ATTEMPT = 2 ]", batch, "restart: {policy: OnFailure, "+quickly+"}"), "succeeded #2 finished"},
		{forever + batch + "\ntimeout: 20ms", "exhausted #1 finished code 143: timeout"},
		{"command: [no-such-program]", "failed #1 finished: cannot run no-such-program: no such executable"},
		{"command: [echo hi]", "failed #1 finished: cannot run echo hi: no such executable in the task's PATH; no shell runs"},
		{"command: [./missing]", "failed #1 finished: cannot run ./missing: no such file"},
		{"command: [./data]\nfiles: {data: x}", "failed #1 finished: cannot run ./data: permission denied"},
		{"command: [./bin/run]\nfiles: {bin/run: \"#!/bin/sh\\ntrue\"}\n" + batch, "succeeded"},
		{shell(`[ "$PWD" = /usr ] && [ -e ~/f ]`, batch, "workingDir: /usr", "files: {f: x}"), "succeeded"},
		{forever + "workingDir: /no/such", "failed #1 finished: workingDir: /no/such is not a directory"},
		{shell("exit 1", "placement: {gang: true}"), "canceled #1 finished retry code 1"},
		{forever + "user: nobody", "pending #0 finished: UserNotAllowed"},
		{forever + "secrets: [absent]", "pending #0 finished: SecretMissing"},
		{forever + "fromTheFuture: true", "pending #0 finished: UnsupportedSpec"},
		{forever + "ready: {command: ['false'], restartAfter: 50ms}\nrestart: {policy: Never}", "exhausted #1 finished code 143: not ready for 50ms"},
	}
	n := startNode(t)
	for i, c := range cases {
		n.assign(job{id: uint64(i + 1), spec: c.spec})
	}
	for i, c := range cases {
		n.expectEnd(uint64(i+1), c.want)
	}
	eventually(t, "the removal of all task directories", func() bool {
		entries, err := os.ReadDir(n.layout().Tasks())
		return err == nil && len(entries) == 0
	})
}

func TestFirstReportIsAvailableAndGenerationsAreEchoed(t *testing.T) {
	j := job{id: 1, spec: forever + "update: {minReady: 0s}"}
	n := startNode(t, j)
	first := n.await(1, running)
	expect(t, "the first report", describe(n.link.history(1)[0]), "running #1 ready available")
	j.Generation = 2
	n.assign(j)
	expect(t, "the pid", n.await(1, func(s api.TaskState) bool { return s.Generation == 2 }).PID, first.PID)
}

func TestNoDescendantOutlivesItsTask(t *testing.T) {
	polite := job{id: 1, spec: shell("trap 'echo bye; exit 0' USR1; "+scatter+awaitGo, "stop: {signal: SIGUSR1, grace: 1h}")}
	stubborn := job{id: 2, spec: shell("trap '' TERM; "+scatter+awaitGo, "stop: {grace: 20ms}")}
	n := startNode(t, polite, stubborn, job{id: 3, spec: shell(scatter, batch)}, job{id: 4, spec: shell(scatter + awaitGo)})
	pids := map[uint64][]int{}
	for id := range uint64(4) {
		pids[id+1] = n.printedPIDs(id + 1)
		expect(t, "the count of processes", len(pids[id+1]), 4)
	}
	n.assign(polite.stopped(api.StopDrained), stubborn.stopped(api.StopDeleted))
	for id, want := range []string{"canceled #1 finished code 0: stopped by berth: Drained", "canceled #1 finished code 137", "succeeded"} {
		n.expectEnd(uint64(id+1), want)
		expectGone(t, pids[uint64(id+1)])
	}
	n.printed(1, "bye")
	for _, pid := range pids[4] {
		expect(t, "another task's process being alive", alive(pid), true)
	}
}

func TestStopDelayAndWhatSkipsIt(t *testing.T) {
	spec := shell("trap '' TERM; echo up; exec sleep 1000", "stop: {delay: 1h, grace: 1h}")
	revoked, forced := job{id: 1, spec: forever + "stop: {delay: 1h}"}, job{id: 2, spec: spec}
	unstarted := job{id: 3, spec: spec}.stopped(api.StopScaledDown)
	n := startNode(t, revoked, forced, unstarted)
	n.expectEnd(3, "canceled #0 finished")
	n.await(1, ready)
	n.printed(2, "up")

	revoked, forced = revoked.stopped(api.StopUpdated), forced.stopped(api.StopUpdated)
	n.assign(revoked, forced)
	expect(t, "being alive out of the endpoints", alive(int(n.await(1, unready).PID)), true)
	forced.GraceSeconds = new(int64(0))
	n.assign(revoked.stopped(api.StopRevoked), forced.stopped(api.StopDeleted))
	n.expectEnd(1, "canceled #1 finished code 143")
	n.expectEnd(2, "canceled #1 finished code 137")
}

// The leader has freed a task's port in its books, and the old process still has it.
func TestNewTasksWaitForThoseThatTheLeaderGaveUp(t *testing.T) {
	slow := shell("trap 'echo signalled' TERM; echo pids $$; "+awaitGo, "stop: {grace: 1h}")
	n := startNode(t, job{id: 1, spec: slow}, job{id: 2, spec: slow})
	old := slices.Concat(n.printedPIDs(1), n.printedPIDs(2))

	n.Assign(&transport.Assignments{Removed: []uint64{1}})
	n.printed(1, "signalled")
	n.Assign(message(true, job{id: 3, spec: forever}))
	n.printed(2, "signalled")
	n.touch(1, "go")
	eventually(t, "the first to end", func() bool { return !alive(old[0]) })
	expect(t, "the new task", describe(n.await(3, func(api.TaskState) bool { return true })), "pending #0")
	n.touch(2, "go")
	n.await(3, running)
	expectGone(t, old)
}

func TestPortTakenOutsideBerth(t *testing.T) {
	tcp, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	defer udp.Close()
	bound := func(port int) *api.Binding { return &api.Binding{Ports: map[string]int32{"p": int32(port)}} }
	n := startNode(t,
		job{id: 1, spec: forever + "resources: {ports: [{name: p}]}", Binding: bound(tcp.Addr().(*net.TCPAddr).Port)},
		job{id: 2, spec: forever + "resources: {ports: [{name: p, protocol: udp}]}", Binding: bound(udp.LocalAddr().(*net.UDPAddr).Port)})
	n.expectEnd(1, "pending #0 finished: PortInUse")
	n.expectEnd(2, "pending #0 finished: PortInUse")
}

func TestProbes(t *testing.T) {
	server := func(id uint64, probe string) job {
		return job{
			id: id, spec: "command: [berth, serve, $(PORT_HTTP)]\nresources: {ports: [{name: http}]}\nready: " + probe,
			Binding: &api.Binding{Ports: map[string]int32{"http": freePort(t)}},
		}
	}
	n := startNode(t, server(1, "{tcp: {port: http}}"), server(2, "{http: {port: http, path: /ok}}"),
		job{id: 3, spec: forever + "ready: {command: [test, -e, $(HOME)/ok]}"})
	expect(t, "the task with a TCP probe", describe(n.await(1, ready)), "running #1 ready available")
	for _, id := range []uint64{2, 3} {
		n.await(id, unready)
		n.touch(id, "ok")
		n.await(id, ready)
	}
	must(t, os.Remove(filepath.Join(homeDir(n.layout(), 2), "ok")))
	expect(t, "the attempt", n.await(2, unready).Attempt, 1)
}

func TestJobSocket(t *testing.T) {
	n := startNode(t, job{id: 1, spec: forever + "ready: {socket: true}"}, job{id: 2, spec: forever},
		job{id: 3, spec: "command: [berth, call, GET, /v1/endpoints/db]\n" + batch})
	call := func(task uint64, method, path string, want int) {
		t.Helper()
		status, _, err := askSocket(socketPath(n.layout(), task), method, path)
		must(t, err)
		expect(t, method+" "+path, status, want)
	}
	n.await(1, unready)
	call(1, "PUT", "/v1/ready", 204)
	n.await(1, ready)
	call(1, "DELETE", "/v1/ready", 204)
	n.await(1, unready)
	n.await(2, ready)
	call(2, "DELETE", "/v1/ready", 409)
	call(2, "GET", "/v1/endpoints/other", 404)
	expect(t, "the answer", n.printed(3, "200"), `{"items":[{"task":"asked-by-3","index":0,"host":"192.0.2.1","port":5432}]}`)
}

func TestLogs(t *testing.T) {
	n := startNode(t)
	followed := make(chan string)
	go func() { // before the node has heard of the task
		var out bytes.Buffer
		if err := n.WriteLogs(context.Background(), 1, api.LogOptions{Follow: true}, &out); err != nil {
			t.Error(err)
		}
		followed <- out.String()
	}()
	script := `echo out $BERTH_ATTEMPT; echo err >/dev/stderr; ` + awaitGo + `[ $BERTH_ATTEMPT = 3 ]`
	n.assign(job{id: 1, spec: shell(script, batch, "restart: {policy: OnFailure, "+quickly+"}")})
	n.printed(1, "err")
	n.touch(1, "go")
	if got := <-followed; !strings.HasSuffix("out 1\nerr\nout 2\nerr\nout 3\nerr\n", got) || !strings.Contains(got, "out 3") {
		t.Errorf("followed %q", got)
	}
	n.Assign(&transport.Assignments{Removed: []uint64{1}})
	expect(t, "the log", n.logs(1, api.LogOptions{Follow: true}), "out 3\nerr\n")
	expect(t, "the previous log", n.logs(1, api.LogOptions{Previous: true}), "out 2\nerr\n")
	expect(t, "the tail", n.logs(1, api.LogOptions{TailLines: 1}), "err\n")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestStuckReaderBlocksNoTaskAndMissesNoAttempt(t *testing.T) {
	script := "echo up; " + awaitGo + "head -c 3000000 /dev/zero; exit 1"
	n := startNode(t, job{id: 1, spec: shell(script, "restart: {maxRetries: 1, "+quickly+"}")})
	total := 0
	must(t, n.WriteLogs(context.Background(), 1, api.LogOptions{Follow: true}, writerFunc(func(p []byte) (int, error) {
		if total == 0 {
			n.touch(1, "go")
			n.expectEnd(1, "exhausted #2")
		}
		total += len(p)
		return len(p), nil
	})))
	expect(t, "the bytes followed", total, 2*3000003)
}

func TestOutputOfAFailedAttempt(t *testing.T) {
	n := startNode(t, job{id: 1, spec: shell("seq 100; exit 1", batch)},
		job{id: 2, spec: shell(fmt.Sprintf(`printf '%s\377end'; exit 1`, strings.Repeat("é", 2000)), batch)})
	expect(t, "the output", n.await(1, finished).Outcome.Output, "91\n92\n93\n94\n95\n96\n97\n98\n99\n100")
	if output := n.await(2, finished).Outcome.Output; !utf8.ValidString(output) || !strings.HasSuffix(output, "é\uFFFDend") {
		t.Errorf("the output is %q", output)
	}
}
