// The pages of all workloads, and of one.
import { confirmAction } from "./actions.js";
import { h } from "./dom.js";
import { count, number, sentence } from "./format.js";
import { logPanel } from "./logs.js";
import { badge, button, empty, eventList, heading, labels, loaded, meter, more, notice, panel, rowLink, search, stat, table, toneOf } from "./parts.js";
import { chosenNamespace, everyNamespace, nodeHref, route, section, workloadHref } from "./route.js";
import { taskPanel } from "./tasks.js";

function readiness(row) {
  const [ready, desired] = row.Ready.split("/").map(Number);
  return h("span.progress", meter(desired ? ready / desired : 0, toneOf(row.Status)), `${number(ready)}/${number(desired)}`);
}

export function workloadTable(feed, { brief } = {}) {
  const full = (cell) => !brief && cell;
  const columns = {
    Name: (row) => rowLink(workloadHref(row.Namespace, row.Name), row.Name),
    Namespace: chosenNamespace() === everyNamespace && ((row) => row.Namespace),
    Status: (row) => badge(row.Status),
    Ready: readiness,
    "Up to date": (row) => (row.Mode === "Batch" ? "-" : number(row.Updated)),
    Mode: full((row) => row.Mode),
    CPU: full((row) => row.CPU),
    Memory: full((row) => row.Memory),
    GPU: full((row) => row.GPU),
    Age: (row) => h("span.quiet", row.Age),
  };
  return loaded(feed, (page) => {
    if (page.items.length) return [table(page.items, columns, (row) => ({ key: `${row.Namespace}/${row.Name}` })), more(page)];
    if (route().params.search) return empty("No workload matches");
    return empty("Nothing runs here yet", "Describe a workload in a file, and commit it.", "berth commit -f examples/hello.yaml");
  });
}

export const workloadsPage = () => ({
  title: "Workloads",
  feeds: ["workloads"],
  scope: { search: route().params.search },
  render: ({ workloads }) => [heading("Workloads", { tools: search("by name") }), h("section.panel", workloadTable(workloads))],
});

function rollout({ spec, status }) {
  const part = (label, n, detail, tone) => stat(label, [number(n), h("small", ` of ${number(status.desired)}`)], detail, meter(status.desired ? n / status.desired : 0, tone));
  const old = status.replicas - status.updated;
  if (spec.mode === "Batch") {
    return [
      part("Succeeded", status.succeeded ?? 0, spec.schedule ? `runs at ${spec.schedule.cron}` : "each index runs to completion", "good"),
      part("Unfinished", status.replicas, "placed on a node", "busy"),
      part("Failed", status.failed ?? 0, "with no retry left", "bad"),
    ];
  }
  return [
    part("Ready", status.ready, `${count(status.replicas, "task")} placed`, "good"),
    part("Up to date", status.updated, old ? `${count(old, "older task")} still to replace` : "no older task is left", "busy"),
    stat("Generation", status.observedGeneration, `${spec.update?.strategy ?? "Rolling"} updates`),
  ];
}

function shortfall(waiting) {
  const examples = ({ nodes, examples = [] }) => [
    examples.map((name, i) => [i > 0 && ", ", h("a", { href: nodeHref(name) }, name)]),
    nodes > examples.length && ` and ${number(nodes - examples.length)} more`,
  ];
  const columns = {
    Constraint: (c) => h("code", c.constraint),
    "Fails on": ({ nodes, all }) => h("span.progress", meter(nodes / all, "warn"), `${number(nodes)} of ${number(all)}`),
    Nodes: examples,
  };
  const causes = [waiting.nearestMiss && `Nearest miss: ${waiting.nearestMiss}`, waiting.note, !waiting.nodes && "there are no nodes"];
  return panel(`Why no node takes ${count(waiting.tasks, "task")}`, null,
    waiting.constraints && table(waiting.constraints.map((c) => ({ ...c, all: waiting.nodes })), columns), h("footer.more", causes.filter(Boolean).map(sentence).join(" ")));
}

function placement(why) {
  const choice = (c) => h("li", h("div", h("b", c.task ?? `Index ${c.index}`), " on ", h("a", { href: nodeHref(c.node) }, c.node), h("p", c.reasons?.join("; "))));
  return panel("Why here", null, h("ol.events", why.placed.map(choice)));
}

function troubles({ conditions = [] }, why) {
  const shown = conditions.filter((c) => c.message && !(c.type === "Waiting" && why?.waiting));
  return shown.map((c) => notice(c.type === "Failed" ? "bad" : "warn", h("b", `${c.type}: `), c.message));
}

function workloadActions({ metadata: { namespace, name }, spec }) {
  return [
    spec.mode !== "PerNode" && button("Scale…", () => confirmAction({ action: "scale", namespace, name, replicas: spec.replicas ?? 1 })),
    button("Restart…", () => confirmAction({ action: "restart", namespace, name })),
  ];
}

// telling is the task whose output is shown until one is chosen: the newest in trouble, or else the first that runs.
function telling(tasks = []) {
  return (tasks.findLast((task) => toneOf(task.Phase) === "bad") ?? tasks.find((task) => task.Phase === "running") ?? tasks.at(-1))?.Name;
}

export const workloadPage = (namespace, name) => ({
  title: name,
  feeds: ["workload", "workloads", "why", "tasks", "events"],
  scope: { workload: name },
  render: ({ workload, workloads, why, tasks, events }) => loaded(workload, (found) => {
    if (!found) return empty(`There is no workload ${name} in ${namespace}`, "It may have been deleted. This page will show it if it returns.");
    const task = route().params.task ?? telling(tasks?.data?.items);
    const state = workloads?.data?.items[0]?.Status;
    const above = [h("a", { href: section("workloads") }, "Workloads"), ` / ${namespace}`];
    return [
      heading(name, { above, beside: [state && badge(state), labels(found.metadata)], tools: workloadActions(found) }),
      h(".notices", troubles(found.status, why?.data)),
      h(".stats", rollout(found)),
      h(".columns",
        h("div", h("div", why?.data?.waiting && shortfall(why.data.waiting)), taskPanel(tasks, { task }), task && logPanel(namespace, task)),
        h("div", panel("Events", null, eventList(events)), panel("Spec", null, h("pre.spec", found.yaml)), why?.data?.placed && placement(why.data))),
    ];
  }),
});
