package test

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"berth.dev/berth/api"
	"berth.dev/berth/test/browser"
	"berth.dev/berth/test/harness"
)

const markup = `<img src=x onerror=alert(1)>`

// confirm waits for a dialog's dry run to say this, and accepts it.
func confirm(tab *browser.Tab, dryRun string) {
	tab.See("dialog", dryRun)
	tab.Click("#confirm:enabled", "")
	tab.Await(`!document.querySelector("dialog[open]")`)
}

// TestDashboard goes through a small day's work in a browser, against real processes.
func TestDashboard(t *testing.T) {
	t.Parallel()
	tab := browser.Start(t)
	c := harness.Start(t, 1, 2)
	ui := c.Spawn("", "ui")
	link := ui.AwaitOutput(`http://\S+`)[0]
	home, _, _ := strings.Cut(link, "#")

	tab.Open(home)
	tab.See("h3", "has not been let in")
	tab.Open(link)
	tab.See("h3", "Nothing runs here yet")
	tab.See(".servers", "s1 leader")
	if address := tab.Eval("location.href"); strings.Contains(address, "key") {
		t.Errorf("the key stays in the address %s", address)
	}

	releasesInTheDashboard(c, tab, home)
	drainInTheDashboard(c, tab, home)
	troubleInTheDashboard(t, c, tab, home)

	ui.Stop()
	tab.See(".notice", "berth ui does not answer")
}

func releasesInTheDashboard(c *harness.Cluster, tab *browser.Tab, home string) {
	release := func(version string) string {
		return harness.Workload("web", "replicas: 2", "update: {minReady: 1ms}", "env: {VERSION: '"+version+"'}", "command: [sh, -c, 'echo \"says $VERSION\"; exec sleep 600']")
	}
	c.Commit(release("one"))
	c.Commit(release(markup))
	tab.See(".timeline [aria-current]", "Active")
	tab.Click("a.name", "web")
	tab.See(".log", "says "+markup)
	tab.See(".spec", markup)

	tab.Click("button", "Scale")
	tab.Await(`document.activeElement.type === "number"`)
	tab.Type(kb.ArrowUp)
	confirm(tab, "1 to start")
	tab.See(".stat", "Ready3 of 3")
	tab.Click("button", "Restart")
	confirm(tab, "Dry run: ")
	c.AwaitObject("web", func(w *api.Workload) bool { return w.Spec.RestartToken != "" })

	tab.Open(home + "#/history?version=2")
	tab.See(".diff .added", markup)
	tab.Click(".versions a", "v1")
	tab.See("h2", "Version 1")
	tab.Click("button", "Revert to this")
	tab.See("dialog .removed", markup)
	c.Run("scale", "web", "1")
	tab.Click("#confirm:enabled", "")
	tab.See("dialog .notice.bad", "version") // what was shown no longer holds
	tab.Click("button", "Cancel")
	tab.Click("button", "Revert to this")
	confirm(tab, "VERSION: one")
	tab.See(".timeline [aria-current]", "Active")
}

func drainInTheDashboard(c *harness.Cluster, tab *browser.Tab, home string) {
	node := c.AwaitProcesses("web", 2)[0].Node()
	tab.Open(home + "#/nodes/" + node)
	tab.Click("button", "Drain")
	confirm(tab, node+" → n")
	tab.See(".title .badge", "drained")
	c.AwaitProcesses("web", 2, node)
	tab.Click("button", "Uncordon")
	confirm(tab, "no task starts")
	c.AwaitObject(node, func(n *api.Node) bool { return !n.Spec.Unschedulable && n.Spec.Drain == nil })
}

func troubleInTheDashboard(t *testing.T, c *harness.Cluster, tab *browser.Tab, home string) {
	// This program never answers a quiesce, so its restart is a commit that waits.
	c.Commit(harness.Workload("stateful", "command: [sleep, '600']", "update: {strategy: Cutover, minReady: 1ms}"))
	before := c.AwaitProcesses("stateful", 1)
	tab.Open(home + "#/workloads/default/stateful")
	tab.Click("button", "Restart")
	confirm(tab, "Dry run: 1 to ")
	tab.See(".timeline [aria-current]", "Quiescing")
	tab.Click("button", "Abort")
	confirm(tab, "no task starts")
	tab.See(".notice", "Requested")
	requireUndisturbed(t, c, "stateful", before)

	c.Apply(harness.Sleeper("huge", 1, "resources: {gpu: {count: 9}}"))
	tab.Open(home + "#/workloads/default/huge")
	tab.See("h2", "Why no node takes 1 task")
	tab.See("tr", "gpu2 of 2")
	tab.Type("6")
	tab.See(".events b", "Placed")
	tab.Click(".choices a", "Warnings")
	tab.Await(`document.querySelector(".events li.warn") && !document.querySelector(".events li:not(.warn)")`)

	c.Pipe(harness.Workload("web", "command: ['false']"), "commit", "-f", "-", "--name", "bad", "--no-wait")
	tab.Open(home + "#/commits/default/bad")
	tab.Click("td a.name", "web")
	tab.See(".notice code", "berth logs web-")
	tab.Open(home + "#/history")
	tab.Click("button", "Undo")
	confirm(tab, "VERSION: one")
	tab.See(".timeline [aria-current]", "Activ")
}
