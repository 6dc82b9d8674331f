package web

import (
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"berth.dev/berth/api"
	"berth.dev/berth/fsm"
	"berth.dev/berth/internal/apitest"
	"berth.dev/berth/test/browser"
)

const overviewDrawn = `document.querySelector("canvas") && document.querySelector("tbody tr") && !document.querySelector(".loading")`

func TestTheMapOfALargeFleet(t *testing.T) {
	f := newFixture(t, apitest.Admin)
	f.populate(200, 1)
	f.Measured = func(node *api.NodeUsage) {
		node.TakeReadings([]api.GPUReading{{Index: 0, BusyPercent: new(uint8(97))}})
	}
	tab := browser.Start(t)
	tab.Open(f.Link(&url.URL{Path: "/"}))
	tab.Await(overviewDrawn)

	const firstCell = `document.querySelector("canvas").getContext("2d").getImageData(3, 3, 1, 1).data.join()`
	for _, choice := range []string{"GPUs", "In use", "Trust"} {
		before := tab.Eval(firstCell)
		tab.Click(".choices a", choice)
		tab.Await(firstCell + ` !== "` + before + `"`)
	}

	tab.Eval(`document.querySelector("canvas").focus()`)
	tab.Type(kb.ArrowRight)
	tab.See("output", "in use: CPU 25%, memory –, GPUs 97% – –")
	tab.Click(".choices a", "Claimed")
	tab.Type(kb.ArrowRight)
	tab.See("output", nodeName(1)+" · alive · paired · 1 task · claimed: CPU 0%, memory 2%")
	tab.Type(kb.Enter)
	tab.See("h1", nodeName(1))

	tab.Type("2")
	tab.See("h1", "Nodes")
	tab.Type("/", kb.Backspace, "-015") // chromedp types the slash even though the page takes the key
	tab.Await(`document.querySelectorAll(".card").length === 10`)
	tab.Type(kb.Escape, "j", "j", kb.Enter)
	tab.See("h1", nodeName(151))
}

func TestARowKeepsTheFocusWhileOthersMove(t *testing.T) {
	f, tab := newFixture(t, apitest.Admin), browser.Start(t)
	f.populate(20, 3)
	tab.Open(f.Link(&url.URL{Path: "/workloads"}))
	tab.See("a.name", "app-2")
	tab.Type("j", "j")
	const order = `[...document.querySelectorAll("a.name")].map((a) => a.text + (a === document.activeElement ? "*" : "")).join() === `
	tab.Await(order + `"app-0,app-1*,app-2"`)
	// A workload that is updating goes before those that are ready.
	for _, step := range [][2]string{{"app-2", "app-2,app-0,app-1*"}, {"app-1", "app-1*,app-2,app-0"}, {"app-0", "app-0,app-1*,app-2"}} {
		if err := f.client.Restart(t.Context(), api.DefaultNamespace, step[0]); err != nil {
			t.Fatal(err)
		}
		tab.Await(order + `"` + step[1] + `"`)
	}
}

func TestARefusedTaskShowsAsAFailure(t *testing.T) {
	f, tab := newFixture(t, apitest.Admin), browser.Start(t)
	f.AddNode("n1")
	if _, err := f.client.Create(t.Context(), &api.Workload{Name: "web", Spec: api.WorkloadSpec{Command: []string{"app"}}}); err != nil {
		t.Fatal(err)
	}
	refused := api.TaskState{Generation: 1, Phase: api.PhasePending, Finished: true, Outcome: &api.Outcome{Refusal: "UserNotAllowed", Error: "not as root"}}
	f.Apply(&fsm.Command{Reports: []fsm.Report{{Node: "n1", Task: f.Start("web", fsm.Start{Node: "n1"})[0].ID, State: refused}}})
	tab.Open(f.Link(&url.URL{Path: "/workloads/default/web"}))
	tab.See("td .badge.bad", "refused")
	tab.See("td .detail", "not as root")
}

func TestNoPageIsMissingWhileALinkIsTraded(t *testing.T) {
	f, tab := newFixture(t, apitest.Admin), browser.Start(t)
	link := f.Link(&url.URL{Path: "/nodes"})
	f.door.mu.Lock() // the trade waits
	tab.Open(link)
	tab.See(".brand", "berth")
	text := tab.Eval("document.body.innerText")
	f.door.mu.Unlock()
	if strings.Contains(text, "no such page") {
		t.Errorf("before it is let in, the page says:\n%s", text)
	}
	tab.See("h3", "No node has joined yet")
	tab.Eval(`location.hash = "#/nowhere"`)
	tab.See("h3", "no such page")
}
