package test

import (
	"flag"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"berth.dev/berth/test/harness"
)

var checkPackages = flag.Bool("package", false, "build the packages of HEAD and try them, which takes minutes")

// packageScript runs in an empty directory, with the repository and this machine's architecture as arguments.
const packageScript = `
for clone in one two; do
	git clone -q "file://$1" $clone
	$clone/scripts/package "linux/$2"
	umask 077
done
umask 022
cmp one/dist/SHA256SUMS two/dist/SHA256SUMS
(cd one/dist && sha256sum -c SHA256SUMS)

mkdir archive
tar -C archive --strip-components 1 -xf one/dist/*.tar.gz
if ldd archive/berth; then exit 1; fi
grep -q 'Mozilla Public License' archive/THIRD-PARTY-NOTICES
dpkg-deb -x one/dist/*.deb deb
grep -q '^ExecStart=/usr/bin/berth agent' deb/usr/lib/systemd/system/berth-agent.service
GOBIN=$PWD/installed go -C two install ./cmd/berth

mkdir user && cd user
cat > main.go <<'EOF'
package main

import (
	"berth.dev/berth/client"
	"berth.dev/berth/placement"
)

func main() { println(client.ForConfig(client.Config{}).Namespace(), placement.NewEngine().Pending()) }
EOF
go mod init example.com/user
go mod edit -replace berth.dev/berth=../one
go mod tidy
go run .
cd .. && rm -rf one two
`

func TestPackage(t *testing.T) {
	if !*checkPackages {
		t.Skip("this test runs with -package")
	}
	repository, err := filepath.Abs("..")
	harness.Must(t, err)
	dir := harness.TempDir(t)
	script := exec.Command("bash", "-euxc", packageScript, "bash", repository, runtime.GOARCH)
	script.Dir = dir
	if output, err := script.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	for _, binary := range []string{"archive/berth", "deb/usr/bin/berth", "installed/berth"} {
		cmd := harness.Command("dev", "--servers", "1")
		cmd.Path, cmd.Dir = filepath.Join(dir, binary), dir
		dev := startDev(t, cmd)
		if dev.Signal(syscall.SIGINT); dev.Wait() != 0 {
			t.Errorf("%s:\n%s", binary, dev.Output())
		}
	}
}
