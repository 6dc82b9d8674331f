package leader

import (
	"testing"
	"testing/synctest"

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
