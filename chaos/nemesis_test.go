package chaos

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"berth.dev/berth/test/harness"
)

const (
	// A fault begins every faultPause on average, and most last up to briefFault, so they often overlap.
	faultPause = 1500 * time.Millisecond
	briefFault = 3 * time.Second
	// Some faults of nodes last for longFault, so that the node is declared dead and its lease lapses.
	longFault = 20 * time.Second
	flapEvery = 400 * time.Millisecond
	diskBytes = 512 << 20
)

// fault is something that is wrong now.
type fault struct {
	// victims get no other fault until this one ends.
	victims []*harness.Member
	until   time.Time
	rules   []rule
	flaps   bool
	mend    func()
}

// nemesis breaks the cluster and mends it, all from the test's own goroutine.
type nemesis struct {
	*cluster
	random *rand.Rand
	leader atomic.Value
	active []*fault
	rules  []rule
	counts map[string]int
	// long says whether a fault may last for longFault.
	long bool
}

// faultKinds begin a fault at a victim. One that does not apply to it returns nil.
var faultKinds = map[string]func(*nemesis, *harness.Member) *fault{
	"kill -9": func(_ *nemesis, m *harness.Member) *fault {
		m.Kill()
		return &fault{mend: func() { m.Launch() }}
	},
	"power off": func(n *nemesis, m *harness.Member) *fault {
		if n.isServer(m) {
			return nil
		}
		m.PowerOff()
		return &fault{mend: func() { m.Launch() }}
	},
	"freeze": func(_ *nemesis, m *harness.Member) *fault {
		m.Freeze()
		return &fault{mend: m.Thaw}
	},
	"full partition": func(n *nemesis, m *harness.Member) *fault {
		side := []*harness.Member{m}
		if other := pick(n.random, n.Agents); other != m && n.random.IntN(2) == 0 {
			side = append(side, other)
		}
		return &fault{rules: n.net.cut(side...)}
	},
	"one-way partition": func(n *nemesis, m *harness.Member) *fault {
		return &fault{rules: []rule{pick(n.random, n.net.cut(m))}}
	},
	"one broken link": func(n *nemesis, m *harness.Member) *fault {
		if other := pick(n.random, n.Servers); other != m {
			return &fault{rules: []rule{n.net.sever(m, other)}}
		}
		return nil
	},
	"flapping partition": func(n *nemesis, m *harness.Member) *fault {
		return &fault{rules: n.net.cut(m), flaps: true}
	},
	"packet loss": func(n *nemesis, _ *harness.Member) *fault {
		return &fault{rules: []rule{n.net.lose(5 + n.random.IntN(26))}}
	},
	"full disk":             (*nemesis).fillDisk,
	"wiped server":          (*nemesis).wipe,
	"kill -9 of the quorum": (*nemesis).killServers,
}

// rareKinds take long to recover from, and come only in every third round.
var rareKinds = []string{"wiped server", "kill -9 of the quorum"}

// newNemesis gives each member a disk of its own, so it comes before they start.
func newNemesis(c *cluster) *nemesis {
	for _, m := range c.members() {
		disk := m.DataDir
		harness.Must(c.t, errors.Join(os.Mkdir(disk, 0o755), syscall.Mount("none", disk, "tmpfs", 0, fmt.Sprint("mode=755,size=", diskBytes))))
		c.t.Cleanup(func() { harness.Must(c.t, syscall.Unmount(disk, syscall.MNT_DETACH)) })
		m.DataDir = filepath.Join(disk, "data")
	}
	return &nemesis{cluster: c, random: c.random(1), counts: map[string]int{}}
}

func (n *nemesis) isServer(m *harness.Member) bool { return slices.Contains(n.Servers, m) }

// fillDisk first shrinks the disk, so that there is little to write.
func (n *nemesis) fillDisk(m *harness.Member) *fault {
	disk := filepath.Dir(m.DataDir)
	resize := func(size uint64) {
		harness.Must(n.t, syscall.Mount("none", disk, "tmpfs", syscall.MS_REMOUNT, fmt.Sprint("size=", size)))
	}
	const room = 24 << 20 // more than a member writes between these steps
	var stat syscall.Statfs_t
	harness.Must(n.t, syscall.Statfs(disk, &stat))
	resize((stat.Blocks-stat.Bfree)*uint64(stat.Bsize) + room)
	filler, err := os.Create(filepath.Join(disk, "filler"))
	harness.Must(n.t, err)
	defer filler.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		n.t.Fatal("the disk did not fill:", err)
	}
	return &fault{mend: func() {
		resize(diskBytes)
		harness.Must(n.t, os.Remove(filler.Name()))
	}}
}

// wipe waits until the quorum is whole, since to lose two disks of three may rightly lose data.
func (n *nemesis) wipe(m *harness.Member) *fault {
	if !n.isServer(m) {
		return nil
	}
	n.mend(func(f *fault) bool { return n.isServer(f.victims[0]) || f.rules != nil })
	n.awaitWholeQuorum()
	m.Wipe()
	return &fault{mend: func() { m.Launch() }}
}

func (n *nemesis) awaitWholeQuorum() {
	n.t.Helper()
	harness.Await(n.t, "the quorum to be whole", func() error {
		if status := n.AwaitQuorum(); len(status.Servers) != servers || status.FailureTolerance != 1 {
			return fmt.Errorf("it is %+v", status)
		}
		return nil
	})
}

func (n *nemesis) killServers(*harness.Member) *fault {
	n.mend(func(f *fault) bool { return n.isServer(f.victims[0]) })
	for _, server := range n.Servers {
		server.Signal(syscall.SIGKILL)
	}
	return &fault{victims: n.Servers, mend: func() {
		for _, server := range n.Servers {
			server.Wait()
			server.Launch()
		}
	}}
}

// run goes through the kinds in rounds, each in a new order, and leaves everything mended.
func (n *nemesis) run(w *crew, faults int) {
	w.repeat(500*time.Millisecond, func(ctx context.Context) {
		if status, err := n.Client.Status(ctx); err == nil {
			n.leader.Store(status.Leader)
		}
	})
	for round, made := 0, 0; made < faults; round++ {
		kinds := slices.DeleteFunc(slices.Sorted(maps.Keys(faultKinds)), func(kind string) bool { return round%3 > 0 && slices.Contains(rareKinds, kind) })
		n.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
		for _, kind := range kinds[:min(len(kinds), faults-made)] {
			made++
			for !n.begin(made, kind) {
				n.wait(time.Millisecond)
			}
			n.wait(n.upTo(2 * faultPause))
		}
	}
	n.mend(func(*fault) bool { return true })
	n.awaitWholeQuorum()
}

func (n *nemesis) upTo(d time.Duration) time.Duration {
	return time.Duration(n.random.Int64N(int64(d)))
}

// begin aims at the leader more often than at any other member.
func (n *nemesis) begin(number int, kind string) bool {
	victim := pick(n.random, n.members())
	leader, _ := n.leader.Load().(string)
	if leader != "" && n.random.IntN(4) == 0 {
		victim = n.Member(leader)
	}
	if n.afflicted(victim) {
		return false
	}
	f := faultKinds[kind](n, victim)
	if f == nil {
		return false
	}
	length := briefFault/10 + n.upTo(briefFault)
	if f.victims == nil {
		f.victims = []*harness.Member{victim}
		if n.long && !n.isServer(victim) && kind != "packet loss" && n.random.IntN(8) == 0 {
			length = longFault
		}
	}
	f.until, n.active = time.Now().Add(length), append(n.active, f)
	n.counts[kind]++
	n.t.Logf("%s fault %d: %s at %s for %.1fs; the leader was %q", time.Now().Format("15:04:05.000"), number, kind, victim.Name, length.Seconds(), leader)
	return true
}

func (n *nemesis) afflicted(m *harness.Member) bool {
	return slices.ContainsFunc(n.active, func(f *fault) bool { return slices.Contains(f.victims, m) })
}

// wait ends faults as they come due. No member may exit of its own accord, whatever is done to it.
func (n *nemesis) wait(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(min(time.Until(end), 50*time.Millisecond)) {
		n.mend(func(f *fault) bool { return time.Now().After(f.until) })
		for _, m := range n.members() {
			if !m.Running() && !n.afflicted(m) {
				n.t.Errorf("%s exited:\n%s", m.Name, m.Output())
				m.Launch()
			}
		}
	}
}

// mend ends some faults, and brings the network in line with the rest.
func (n *nemesis) mend(ends func(*fault) bool) {
	var left []*fault
	var rules []rule
	for _, f := range n.active {
		if !ends(f) {
			left = append(left, f)
			if !f.flaps || time.Until(f.until)/flapEvery%2 == 0 {
				rules = append(rules, f.rules...)
			}
		} else if f.mend != nil {
			f.mend()
		}
	}
	if n.active = left; !slices.Equal(rules, n.rules) {
		n.rules = rules
		n.net.set(rules...)
	}
}
