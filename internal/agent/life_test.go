package agent

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"berth.dev/berth/api"
	"berth.dev/berth/internal/keeper"
	"berth.dev/berth/internal/uptime"
)

// bench is a life with a clock and a keeper's record.
type bench struct {
	life
	now    uptime.Instant
	record keeper.Record
}

func newBench(r rules) *bench {
	b := &bench{life: newLife(), now: uptime.Instant(time.Hour)}
	b.Rules = r
	return b
}

func (b *bench) after(d time.Duration) step {
	b.now = b.now.Add(d)
	return b.advance(b.now, true)
}

func (b *bench) begin() {
	b.launch()
	b.record = keeper.Record{Attempt: b.Attempts, PID: 7, StartedAt: b.now}
	b.observe(&b.record, b.now)
	b.after(0)
}

func (b *bench) exit(exit keeper.Exit) step {
	exit.At, b.record.Exit = b.now, &exit
	b.observe(&b.record, b.now)
	return b.after(0)
}

func TestWhatFollowsAnAttempt(t *testing.T) {
	always, onFailure, never := rules{Policy: api.RestartAlways}, rules{Policy: api.RestartOnFailure}, rules{Policy: api.RestartNever}
	spent, gang := rules{Policy: api.RestartAlways, MaxRetries: new(int32(0))}, rules{Policy: api.RestartOnFailure, Gang: true}
	for _, c := range []struct {
		rules rules
		stop  api.StopReason
		exit  keeper.Exit
		want  string
	}{
		{always, "", keeper.Exit{}, "succeeded #1 code 0"},
		{onFailure, "", keeper.Exit{}, "succeeded #1 finished"},
		{onFailure, "", keeper.Exit{Code: 137, OutOfMemory: true}, "failed #1 code 137: out of memory"},
		{never, "", keeper.Exit{Code: 1}, "exhausted #1 finished"},
		{spent, "", keeper.Exit{Code: 1}, "exhausted #1 finished"},
		{spent, "", keeper.Exit{}, "succeeded #1 finished"},
		{spent, "", keeper.Exit{Lost: true}, "canceled #1 finished: lost"},
		{always, "", keeper.Exit{Lost: true}, "failed #1: lost"},
		{always, "", keeper.Exit{StartError: "no memory"}, "failed #1: no memory"},
		{always, "", keeper.Exit{StartError: "gone", Fatal: true}, "failed #1 finished: gone"},
		{gang, "", keeper.Exit{}, "succeeded #1 finished"},
		{gang, "", keeper.Exit{Code: 1}, "canceled #1 finished retry"},
		{gang, "", keeper.Exit{Lost: true}, "canceled #1 finished: lost"},
		{gang, api.StopGang, keeper.Exit{Code: 143, Stopped: true}, "canceled #1 finished code 143"},
		{never, api.StopDrained, keeper.Exit{Stopped: true}, "canceled #1 finished code 0"},
		{never, api.StopDrained, keeper.Exit{}, "succeeded #1 finished"}, // it was done before the signal
		{always, api.StopDrained, keeper.Exit{Code: 1}, "canceled #1 finished"},
	} {
		b := newBench(c.rules)
		b.begin()
		if c.stop != "" {
			b.stop(c.stop, 0, time.Second, b.now)
		}
		b.exit(c.exit)
		if got := describe(b.State); !strings.HasPrefix(got, c.want) {
			t.Errorf("%+v, stop %q, %+v: got %q, want %q", c.rules, c.stop, c.exit, got, c.want)
		}
	}
}

func TestBackoffDoublesUntilARunIsSteady(t *testing.T) {
	b := newBench(rules{Policy: api.RestartAlways, MaxBackoff: "5s"})
	for i, seconds := range []time.Duration{1, 2, 4, 5, 5, 1} {
		b.begin()
		if i == 5 {
			b.after(steadyAfter)
		}
		expect(t, "the next step", b.exit(keeper.Exit{Code: 1}), step{wake: b.now.Add(seconds * time.Second)})
		expect(t, "starting", b.after(seconds*time.Second).start, true)
	}
	b.now = 1 // a reboot
	b.resume(b.now)
	expect(t, "starting after a reboot", b.after(time.Second).start, true)
}

func TestReadinessAndItsDeadlines(t *testing.T) {
	b := newBench(rules{Policy: api.RestartAlways, Probed: true, MinReady: time.Second, RestartAfter: time.Minute, Timeout: time.Hour, Grace: 3})
	b.begin()
	b.after(59 * time.Second)
	b.probed(nil, b.now)
	expect(t, "the next step", b.after(0), step{wake: b.now.Add(time.Second)})
	expect(t, "the state", describe(b.State), "running #1 ready")
	b.after(time.Second)
	expect(t, "the state", describe(b.State), "running #1 ready available")
	b.probed(errors.New("refused"), b.now)
	expect(t, "a stop while nobody probes", b.advance(b.now.Add(2*time.Minute), false).stop, nil)
	expect(t, "an early stop", b.after(59*time.Second).stop, nil)
	expect(t, "the grace", *b.after(time.Second).stop, 3)
	expect(t, "a second stop", b.after(time.Second).stop, nil)
	b.exit(keeper.Exit{Stopped: true})
	expect(t, "the state", describe(b.State), "failed #1 code 0: not ready for 1m0s: refused")

	b.begin()
	b.probed(nil, b.now)
	expect(t, "the grace", *b.after(time.Hour).stop, 3)
	b.exit(keeper.Exit{Stopped: true})
	expect(t, "the state", describe(b.State), "timeout #2 code 0: timeout: still running after 1h0m0s")
}

func TestAttemptsCountOnFromTheLeaders(t *testing.T) {
	b := newBench(rules{Policy: api.RestartOnFailure, MaxRetries: new(int32(4))})
	b.countFrom(2, 4, b.now)
	b.begin()
	b.countFrom(2, 4, b.now)
	b.exit(keeper.Exit{Code: 1})
	expect(t, "the state", describe(b.State), "exhausted #5 finished code 1: exited with code 1")
}

// Whatever happens, with agents restarting in between, every state is valid, attempts only rise and an end is final.
func TestLifeKeepsItsInvariants(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		coin := func() bool { return random.IntN(2) == 0 }
		span := func() time.Duration { return time.Duration(random.IntN(3)) * time.Second }
		b := newBench(rules{
			Policy:     []api.RestartPolicy{api.RestartAlways, api.RestartOnFailure, api.RestartNever}[seed%3],
			MaxRetries: new(random.Int32N(6)), Gang: seed%7 == 0, Probed: coin(), Timeout: span(), MinReady: span(), RestartAfter: span(),
		})
		for range 60 {
			before, next := b.State, b.after(span())
			switch event := random.IntN(20); {
			case next.start && event == 0:
				b.refuse("Busy", strings.Repeat("é\xff", 1000))
			case next.start:
				b.begin()
			case event < 6 && b.Launched:
				b.exit(keeper.Exit{Code: random.Int32N(2), Stopped: b.graceSent != nil && coin(), Lost: event == 0})
			case event == 6:
				b.stop(api.StopDrained, span(), span(), b.now)
			case event < 12:
				b.probed([]error{nil, errors.New("no")}[event%2], b.now)
			case event < 15:
				data, err := msgpack.Marshal(note{Version: noteVersion, Life: b.life})
				var restored task
				must(t, errors.Join(err, restored.restore(data)))
				expect(t, "the restored state", describe(restored.life.State), describe(b.State))
				b.life = restored.life
				b.resume(b.now)
			}
			state := b.State
			state.Generation = 1
			if err := state.Validate(); err != nil || state.Attempt < before.Attempt || before.Finished && !before.Equal(b.State) || state.Finished && b.Launched {
				t.Fatalf("seed %d: %s became %s: %v", seed, describe(before), describe(state), err)
			}
		}
	}
}

func TestNoteFromANewerBerthIsRefused(t *testing.T) {
	data, err := msgpack.Marshal(note{Version: noteVersion + 1})
	must(t, err)
	if err := new(task).restore(data); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
}

func TestAnUnreadyTaskSaysWhyButNotOften(t *testing.T) {
	l := newLife()
	l.Rules.Probed = true
	l.launch()
	l.observe(&keeper.Record{Attempt: 1, StartedAt: 1}, 1)
	for _, step := range []struct {
		after   time.Duration
		verdict error
		want    string
	}{
		{time.Second, errors.New("refused"), ""},
		{4 * time.Second, errors.New("refused"), "refused"},
		{5 * time.Second, errors.New("answered 500"), "refused"},
		{time.Minute, errors.New("answered 500"), "answered 500"},
		{time.Minute + time.Second, nil, ""},
	} {
		now := uptime.Instant(step.after)
		l.probed(step.verdict, now)
		l.advance(now, true)
		expect(t, "the cause after "+step.after.String(), l.State.Unready, step.want)
	}
}
