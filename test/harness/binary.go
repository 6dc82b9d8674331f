// Package harness runs the berth binary as separate processes on loopback, for tests.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	c := harness.Start(t, 3, 2) // servers s1 to s3, nodes n1 and n2
//	c.Commit(harness.Sleeper("web", 4))
//	c.AwaitProcesses("web", 4)
//
// Whatever a test starts ends with it. A data race or a panic in any process fails
// the test, and a failed test prints every member's log.
package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

// Binary is the path of the berth program, which every user may run. Main sets it.
var Binary string

// Main builds the binary, with the race detector if the test has it, and runs the tests.
func Main(m *testing.M) {
	dir, err := openTempDir()
	if err == nil {
		defer os.RemoveAll(dir)
		Binary = filepath.Join(dir, "berth")
		err = Build(Binary, "berth.dev/berth/cmd/berth")
	}
	if err == nil {
		err = keepCachesIn(filepath.Join(dir, "cache"))
	}
	if err != nil {
		os.RemoveAll(dir)
		fmt.Fprintln(os.Stderr, "build berth:", err)
		os.Exit(1)
	}
	m.Run()
}

// keepCachesIn keeps what clients learn of the tests' clusters out of the user's home. Go's own cache stays where it is.
func keepCachesIn(dir string) error {
	builds, err := exec.Command("go", "env", "GOCACHE").Output()
	return errors.Join(err, os.Setenv("GOCACHE", strings.TrimSpace(string(builds))), os.Setenv("XDG_CACHE_HOME", dir))
}

// Build makes a program that every user may run, with the race detector if the test has it. The last argument is the package.
func Build(program string, arguments ...string) error {
	args := []string{"build", "-buildvcs=false", "-o", program}
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	if output, err := exec.Command("go", append(args, arguments...)...).CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	return os.Chmod(program, 0o755)
}

// TempDir is like t.TempDir, but tasks, which may run as other users, can read and
// write in it, and its path is short enough for Unix sockets.
func TempDir(t testing.TB) string {
	t.Helper()
	dir, err := openTempDir()
	Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func openTempDir() (string, error) {
	dir, err := os.MkdirTemp("", "berth-test")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o777|os.ModeSticky)
}
