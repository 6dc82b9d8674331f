// Package chaos runs berth in network namespaces, breaks it, and checks what it promised.
// `go test` is the short form of each run, and scripts/chaos the long one. See docs/testing.md.
package chaos

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

// insideVariable marks the copy of the test binary that runs in the sandbox.
const insideVariable = "CHAOS_IN_SANDBOX"

var (
	berthFlag = flag.String("berth", "", "the `program` to test; by default it is built from this tree")
	seedFlag  = flag.Uint64("seed", 0, "fixes the random choices, though not the timing; 0 picks one")
	longFlag  = flag.Duration("for", 0, "how long a run of churn, loss or full CPU lasts; 0 skips them")

	// noSandbox says why the tests that need namespaces are skipped.
	noSandbox error
)

func TestMain(m *testing.M) {
	flag.Parse()
	if os.Getenv(insideVariable) != "" {
		if harness.Binary = *berthFlag; harness.Binary == "" {
			// The program's own module has its dependencies.
			if err := os.Chdir(".."); err != nil {
				panic(err)
			}
			harness.Main(m)
			return
		}
	} else if output, err := sandboxed("sh", "-ec", "ip link add type bridge; ip link add type veth; nft add table bridge probe").CombinedOutput(); err != nil {
		noSandbox = fmt.Errorf("this needs root, namespaces, iproute2 and nftables: %w %s", err, output)
		if *berthFlag != "" { // a run that was asked for must not pass by skipping
			fmt.Fprintln(os.Stderr, noSandbox)
			os.Exit(1)
		}
	} else {
		cmd := sandboxed(os.Args...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if cmd.Run() != nil {
			os.Exit(1)
		}
		return
	}
	m.Run()
}

// sandboxed runs a command with a network, mounts and process ids of its own. So no fault can reach
// the machine, and however the command ends, the kernel ends and removes all that it made.
// The shell stays as process 1, to reap keepers whose agents have gone.
func sandboxed(command ...string) *exec.Cmd {
	const script = `ip link set lo up && mount -t tmpfs none /run && "$@"; exit $?`
	cmd := exec.Command("unshare", append([]string{"--net", "--mount-proc", "--pid", "--kill-child", "sh", "-c", script, "sh"}, command...)...)
	cmd.Env = append(os.Environ(), insideVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func needLongRun(t *testing.T) {
	t.Helper()
	if *longFlag == 0 {
		t.Skip("a long run: see scripts/chaos")
	}
}
