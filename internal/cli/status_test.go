package cli

import (
	"bytes"
	"regexp"
	"testing"

	"berth.dev/berth/api"
)

func TestStatusGivesNoLagForAServerThatDoesNotAnswer(t *testing.T) {
	var out bytes.Buffer
	servers := []api.ServerStatus{{Name: "s1", Healthy: true, Lag: 4}, {Name: "s2"}}
	err := (&app{stdout: &out}).printStatus(&api.ClusterStatus{Servers: servers})
	if err != nil || !regexp.MustCompile(`s1 .* healthy +4\ns2 .* unhealthy +unknown\n`).Match(out.Bytes()) {
		t.Errorf("%v:\n%s", err, &out)
	}
}

func TestStatusWarnsOfAStalledRollout(t *testing.T) {
	f := newFixture(t)
	f.berth("apply -f -", workloadYAML("web")).exits(exitDone)
	task := f.startTask("web", 0, crashedState(3))
	f.berth("status", "").exits(exitDone, "Warning: the rollout of web is stalled, with 0 of 1 tasks up to date and ready: a new task keeps failing; see `berth why web`")
	recovered := runningState
	recovered.Attempt = 4
	f.report(task, recovered)
	well := f.berth("status", "")
	well.exits(exitDone)
	well.lacks("Warning")
}
