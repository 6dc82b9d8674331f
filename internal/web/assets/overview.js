// The first page, and that of all events.
import { commitItem, noCommits } from "./commits.js";
import { h } from "./dom.js";
import { claimStats, fleetPanel, nodesStat } from "./fleet.js";
import { count, number } from "./format.js";
import { badge, choices, eventList, heading, loaded, panel, stat } from "./parts.js";
import { route, section } from "./route.js";
import { workloadTable } from "./workloads.js";

function quorum({ leader, servers, failureTolerance }) {
  const role = (server) => (server.name === leader && server.healthy ? "leader" : server.voter ? "voter" : "non-voter");
  const item = (server) =>
    h("li", { class: role(server) }, h("div", h("b", server.name), ` ${role(server)}`, h("p", server.address, server.lag > 0 && ` · ${number(server.lag)} behind`)),
      badge(server.healthy ? "healthy" : "unhealthy"));
  const tolerance = failureTolerance ? h("span.quiet", `can lose ${count(failureTolerance, "server")}`) : h("span.warn", "can lose no server");
  return panel("Quorum", leader ? tolerance : h("span.bad", "no leader"), h("ol.events.servers", (servers ?? []).map(item)));
}

// first cuts a feed's page short.
const first = (feed, n) => (feed?.data ? { data: { items: feed.data.items.slice(0, n) } } : feed);
const seeAll = (name) => h("a", { href: section(name) }, "See all");

export const overviewPage = () => ({
  title: "Overview",
  feeds: ["usage", "workloads", "commits", "events"],
  render: ({ status, usage, workloads, commits, events }) => [
    heading("Overview"),
    h(".stats",
      status?.data && [nodesStat(status.data.nodes), stat("Tasks", number(status.data.tasks), `of ${count(status.data.workloads, "workload")}`)],
      usage?.data && claimStats(usage.data)),
    h(".columns",
      h("div",
        fleetPanel(usage),
        panel("Workloads", seeAll("workloads"), workloadTable(first(workloads, 8), { brief: true })),
        panel("Latest commit", seeAll("commits"), loaded(commits, ({ items }) => (items.length ? commitItem(items[0]) : noCommits())))),
      h("div", loaded(status, quorum), panel("Events", seeAll("events"), eventList(first(events, 7), { subjects: true })))),
  ],
});

export const eventsPage = () => ({
  title: "Events",
  feeds: ["events"],
  scope: { type: route().params.type },
  render: ({ events }) => [heading("Events", { tools: choices("type", { "": "All", Warning: "Warnings" }) }), h("section.panel", eventList(events, { subjects: true }))],
});
