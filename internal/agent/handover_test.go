package agent

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/uplink"
)

func (j job) with(intake api.Intake) job {
	j.Generation, j.Intake = max(j.Generation, 1)+1, intake
	return j
}

// ask calls the job socket of task 1, and gives the status, with the body after a 200.
func (n *node) ask(method, path, content string) string {
	status, body, err := sendToSocket(socketPath(n.layout(), 1), method, "/v1/"+path, content)
	switch {
	case err != nil:
		return err.Error()
	case status == http.StatusOK:
		return strings.TrimSpace(body)
	}
	return fmt.Sprint(status)
}

func (n *node) askLater(method, path, content string) <-chan string {
	answer := make(chan string, 1)
	go func() { answer <- n.ask(method, path, content) }()
	return answer
}

func (n *node) expectWord(after, want string) {
	n.Helper()
	expect(n, "the word after "+after, n.ask("GET", "next?wait=0s&after="+after, ""), want)
}

func (n *node) expectPut(query, content, want string) {
	n.Helper()
	expect(n, "the answer to a put with "+query, n.ask("PUT", "checkpoint?"+query, content), want)
}

// expectQuiesced looks at the latest report, which the agent makes before it answers a put or returns from Assign.
func (n *node) expectQuiesced(j job, want bool) {
	n.Helper()
	expect(n, "Quiesced", n.await(1, func(s api.TaskState) bool { return s.Generation == j.Generation }).Quiesced, want)
}

func TestWordsAndCheckpointsThroughAHandover(t *testing.T) {
	j := job{id: 1, spec: forever, Intake: api.IntakeHeld}
	n := startNode(t, j)
	n.await(1, running)
	n.expectWord("", "204")
	expect(t, "the checkpoint", n.ask("GET", "checkpoint", ""), "404")
	waiting := n.askLater("GET", "next", "")
	j = j.with(api.IntakeOpen)
	n.assign(j)
	expect(t, "the word", <-waiting, "release")
	n.expectWord("", "release")
	n.expectWord("release", "204")

	j = j.with(api.IntakeQuiesce)
	n.assign(j)
	n.expectWord("", "release")
	n.expectWord("release", "quiesce-3")
	n.expectWord("quiesce-3", "204")
	n.expectPut("", "periodic", "204")
	n.expectQuiesced(j, false)

	j = j.with(api.IntakeOpen).with(api.IntakeOpen)
	n.assign(j)
	n.expectWord("quiesce-3", "resume")
	n.expectWord("release", "204")
	j = j.with(api.IntakeQuiesce)
	n.assign(j)
	n.expectWord("quiesce-3", "quiesce-6")
	n.expectPut("final=quiesce-3", "late", "409")
	n.expectQuiesced(j, false)
	n.expectPut("final=quiesce-6", "last", "204")
	n.expectQuiesced(j, true)

	for range 2 { // with this agent, and with the next
		n.expectPut("final=quiesce-6", "last", "204")
		n.expectPut("final=quiesce-6", "other", "409")
		n.expectPut("", "periodic", "409")
		n.expectWord("", "204")
		n.expectWord("quiesce-6", "204")
		n.stop()
		n.startCutOff()
		n.expectWord("quiesce-6", "204")
		n.expectPut("", "early", "503")
		n.Assign(message(true, j))
		n.expectQuiesced(j, true)
	}

	j = j.with(api.IntakeOpen)
	n.assign(j)
	n.expectQuiesced(j, false)
	n.expectWord("quiesce-6", "resume")
	n.expectPut("", "again", "204")
	expect(t, "the checkpoint", n.ask("GET", "checkpoint", ""), "again")
}

func TestATaskThatIsBeingStoppedStaysQuiesced(t *testing.T) {
	j := job{id: 1, spec: forever + "stop: {delay: 1h}"}
	n := startNode(t, j)
	n.await(1, running)
	j = j.with(api.IntakeQuiesce)
	n.assign(j)
	n.expectPut("final=quiesce-2", "last", "204")
	j = j.stopped(api.StopUpdated)
	n.assign(j)
	n.expectQuiesced(j, true)
	n.expectWord("quiesce-2", "204")
	n.assign(j.with(api.IntakeOpen))
	n.expectWord("quiesce-2", "204")
}

func TestCheckpointStatuses(t *testing.T) {
	n := startNode(t, job{id: 1, spec: forever})
	n.await(1, running)
	n.expectPut("", strings.Repeat("x", api.MaxCheckpointBytes), "204")
	n.expectPut("", strings.Repeat("x", api.MaxCheckpointBytes+1), "413")
	for _, query := range []string{"final", "final=release", "final=quiesce-", "finall=quiesce-1", "final=quiesce-1;"} {
		n.expectPut(query, "", "400")
	}
	for _, query := range []string{"after=quiesce", "wait=1", "wait=-1s", "since=release"} {
		expect(t, query, n.ask("GET", "next?"+query, ""), "400")
	}
	for status, err := range map[string]error{"409": uplink.ErrRefused, "504": uplink.ErrOutcomeUnknown, "503": errors.New("no leader")} {
		n.link.setOnPut(func(string) error { return err })
		n.expectPut("", "", status)
	}
}

func TestAPutThatWasOvertakenNeverLands(t *testing.T) {
	n := startNode(t, job{id: 1, spec: forever})
	n.await(1, running)
	slow, err := net.Dial("unix", socketPath(n.layout(), 1))
	must(t, err)
	defer slow.Close()
	n.expectPut("", "later", "204")
	fmt.Fprint(slow, "PUT /v1/checkpoint HTTP/1.1\r\nHost: berth\r\nContent-Length: 7\r\n\r\nearlier")
	response, err := http.ReadResponse(bufio.NewReader(slow), nil)
	must(t, err)
	response.Body.Close()
	expect(t, "the status", response.StatusCode, http.StatusConflict)
	expect(t, "the checkpoint", n.ask("GET", "checkpoint", ""), "later")
}

func TestTheAgentAnswersAQuiesceOnceNothingRunsOrIsInFlight(t *testing.T) {
	j := job{id: 1, spec: forever + "restart: {" + quickly + "}"}
	n := startNode(t, j)
	pid := n.await(1, running).PID
	earlier, err := net.Dial("unix", socketPath(n.layout(), 1))
	must(t, err)
	defer earlier.Close()
	sent, land := make(chan struct{}), make(chan error)
	n.link.setOnPut(func(string) error {
		close(sent)
		return <-land
	})
	put := n.askLater("PUT", "checkpoint", "periodic")
	<-sent
	j = j.with(api.IntakeQuiesce)
	n.assign(j)
	must(t, syscall.Kill(int(pid), syscall.SIGKILL))
	expect(t, "Quiesced", n.await(1, func(s api.TaskState) bool { return s.Phase == api.PhaseFailed }).Quiesced, false)
	close(land)
	<-put
	n.expectQuiesced(j, true)

	j = j.with(api.IntakeOpen)
	n.assign(j)
	expect(t, "the state", n.await(1, running).Attempt, 2)
	n.expectWord("", "release")
	fmt.Fprint(earlier, "PUT /v1/checkpoint HTTP/1.1\r\nHost: berth\r\n\r\n")
	response, err := http.ReadResponse(bufio.NewReader(earlier), nil)
	must(t, err)
	response.Body.Close()
	expect(t, "the status of the earlier attempt's put", response.StatusCode, http.StatusConflict)
}

func TestTheAgentAnswersAQuiesceForATaskThatWasNeverReleased(t *testing.T) {
	j := job{id: 1, spec: forever, Intake: api.IntakeHeld}
	n := startNode(t, j)
	n.await(1, running)
	j = j.with(api.IntakeQuiesce)
	n.assign(j)
	n.expectQuiesced(j, true)
	n.expectWord("", "204")
}
