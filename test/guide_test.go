package test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"berth.dev/berth/test/harness"
)

// codeBlock is a fenced block of a page. Its kind is what follows the opening fence.
type codeBlock struct{ kind, text string }

func codeBlocks(t *testing.T, page string) (blocks []codeBlock) {
	text, err := os.ReadFile(filepath.Join("../docs", page))
	harness.Must(t, err)
	for _, match := range regexp.MustCompile("(?ms)^```(.*?)\n(.*?)^```$").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, codeBlock{match[1], match[2]})
	}
	return blocks
}

// TestGettingStarted runs the page's commands in order. Each block must succeed, or with "fails" exit 1,
// and print each line of a "text" block that follows it, in which "…" stands for anything.
func TestGettingStarted(t *testing.T) {
	t.Parallel()
	dir, settings := harness.TempDir(t), ""
	shell := func(script string) *harness.Process {
		cmd, bash := harness.Command(), exec.Command("bash", "-eo", "pipefail", "-c", settings+script)
		cmd.Path, cmd.Args, cmd.Dir = bash.Path, bash.Args, dir
		cmd.Env = append(cmd.Env, "PATH="+filepath.Dir(harness.Binary)+":"+os.Getenv("PATH"))
		return harness.Spawn(t, cmd)
	}
	var dev, last *harness.Process
	for _, block := range codeBlocks(t, "getting-started.md") {
		switch {
		case strings.HasPrefix(block.text, "berth dev"):
			dev = shell("exec " + block.text)
			dev.AwaitOutput(`The dashboard.*http://127`)
		case dev == nil: // installing
		case strings.HasPrefix(block.text, "export"):
			settings += block.text
		case block.kind == "text":
			requireLines(t, last.Output(), block.text)
		default:
			last = shell(block.text)
			if code, want := last.Wait(), map[string]int{"sh fails": 1}[block.kind]; code != want {
				t.Fatalf("%sexited with %d, want %d:\n%s", block.text, code, want, last.Output())
			}
		}
	}
	interruptDev(t, dev, dir)
}

func requireLines(t *testing.T, output, shown string) {
	t.Helper()
	for line := range strings.Lines(shown) {
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Join(strings.Fields(line), " ")), "…", ".*")
		if !regexp.MustCompile(strings.ReplaceAll(pattern, " ", " +")).MatchString(output) {
			t.Errorf("the page shows %q, but the commands printed:\n%s", line, output)
		}
	}
}

func TestTheManifestsOfTheMigrationPagesAreValid(t *testing.T) {
	for _, page := range []string{"from-nomad.md", "from-kubernetes.md"} {
		var manifests []string
		for _, block := range codeBlocks(t, page) {
			if block.kind == "yaml" && strings.Contains(block.text, "berth.dev/v1") {
				manifests = append(manifests, block.text)
			}
		}
		cmd := harness.Command("simulate", "-f", "-")
		cmd.Stdin = strings.NewReader(strings.Join(manifests, "---\n"))
		if p := harness.Spawn(t, cmd); p.Wait() != 0 {
			t.Errorf("%s: %s", page, p.Output())
		}
	}
}
