package leader

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/transport"
)

// A session that waits here answers no renewal, and its node then dials the other servers.
func TestTheQueueOfReportsIsBoundedByReportsNotMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newReportQueue()
		for id := range uint64(queuedReports) {
			q.add(t.Context(), "n1", []transport.Report{{Task: id}})
		}
		go q.add(t.Context(), "n2", []transport.Report{{Task: 7}})
		synctest.Wait()
		if taken := q.takeAll(); len(taken) != queuedReports || taken[queuedReports-1].Task != queuedReports-1 {
			t.Fatalf("the full queue had %d reports", len(taken))
		}
		synctest.Wait()
		if taken := q.takeAll(); len(taken) != 1 || taken[0].Node != "n2" {
			t.Errorf("the report that waited for room came as %+v", taken)
		}
	})
}

func TestAnEntryOfReportsIsClosedByItsBytes(t *testing.T) {
	text := strings.Repeat("x", api.MaxOutcomeText)
	for _, state := range []api.TaskState{
		{Generation: 1, Attempt: 1, Phase: api.PhaseRunning, PID: 1 << 21, Ready: true, Available: true},
		{Generation: 1, Attempt: 1, Phase: api.PhaseFailed, Outcome: &api.Outcome{ExitCode: new(int32(1)), Error: text, Output: text}},
	} {
		reports := slices.Repeat([]fsm.Report{{Node: "node-0001", Task: 1 << 50, State: state}}, queuedReports)
		if size := len((&fsm.Command{Reports: reports[:fitInEntry(reports)]}).Encode()); size < entryBytes/2 || size > entryBytes+4*len(text) {
			t.Errorf("an entry of %s tasks has %d bytes", state.Phase, size)
		}
	}
}
