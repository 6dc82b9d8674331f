package test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

// reader is someone at a shell, in a directory that has the examples.
type reader struct {
	t *testing.T
	// settings begin every script.
	dir, settings string
}

func newReader(t *testing.T, c *harness.Cluster) *reader {
	r := &reader{t: t, dir: filepath.Join(c.Dir, "reader")}
	harness.Must(t, os.CopyFS(filepath.Join(r.dir, "examples"), os.DirFS("../examples")))
	// Until a page sets another, commands find only this cluster.
	r.settings = fmt.Sprintf("export PATH=%s:$PATH BERTH_CONFIG=%s KUBECONFIG=%[2]s KUBECACHEDIR=%s/kube\n", filepath.Dir(harness.Binary), c.Kubeconfig, c.Dir) +
		fmt.Sprintf("SERVER=%s SPARE=%s\n", c.Servers[0].Address, harness.FreeAddress(t)) +
		"curl() { command curl --fail --noproxy '*' \"$@\"; }\n"
	return r
}

// start runs a script in a process group, which ends with the test.
func (r *reader) start(script string) *harness.Process {
	cmd, bash := harness.Command(), exec.Command("bash", "-eo", "pipefail", "-c", r.settings+script)
	cmd.Path, cmd.Args, cmd.Dir, cmd.SysProcAttr.Setpgid = bash.Path, bash.Args, r.dir, true
	p := harness.Spawn(r.t, cmd)
	r.t.Cleanup(func() {
		if p.Running() {
			_ = syscall.Kill(-p.PID(), syscall.SIGKILL) // it may have just ended
		}
	})
	return p
}

func (r *reader) run(script string, wantCode int) (output string) {
	r.t.Helper()
	p := r.start(script)
	if code := p.Wait(); code != wantCode {
		r.t.Fatalf("%s\nexited with %d, want %d:\n%s", script, code, wantCode, p.Output())
	}
	return p.Output()
}
