// The pages of all nodes, and of one.
import { confirmAction } from "./actions.js";
import { h } from "./dom.js";
import { bytes, cores, count, number, percent, sentence, share } from "./format.js";
import { colourings, fleetMap } from "./map.js";
import { figures, stateOf } from "./nodes.js";
import { badge, button, chips, choices, chosen, empty, eventList, facts, heading, heat, labels, loaded, meter, notice, panel, search, stat, table } from "./parts.js";
import { nodeHref, route, section } from "./route.js";
import { taskPanel } from "./tasks.js";

// Up to this many nodes get a card each. More make a map.
const maxCards = 36;

const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);

// claimStats sums the nodes that are not dead.
export function claimStats(nodes) {
  const up = nodes.filter((node) => node.liveness !== "dead");
  const gpus = up.flatMap((node) => node.gpus ?? []);
  const total = (resource) => ({ claimed: sum(up, (node) => node[resource].claimed), total: sum(up, (node) => node[resource].total) });
  const claims = (label, amounts, write, unit = "") =>
    stat(label, percent(share(amounts)), `${write(amounts.claimed)} of ${write(amounts.total)}${unit}`, meter(share(amounts)));
  return [
    claims("CPU claimed", total("milliCPU"), cores, " cores"),
    claims("Memory claimed", total("memory"), bytes),
    gpus.length > 0 && claims("GPUs claimed", { claimed: sum(gpus, (gpu) => gpu.claimed), total: gpus.length }, number),
  ];
}

function gpuCells(gpus, { gpu: shareOf, label }) {
  const cell = (gpu) => {
    const title = `GPU ${gpu.index} ${gpu.model ?? ""}: ${percent(shareOf(gpu))} ${label.toLowerCase()}`;
    return h("i", { class: shareOf(gpu) == null ? "unknown" : `heat-${heat(shareOf(gpu))}`, role: "img", title });
  };
  return h("span.gpus", gpus.map(cell));
}

const gauge = (label, value) => [h("span", label), meter(value), h("span", percent(value))];

function card(node, shown) {
  return h("a.card", { href: nodeHref(node.name), key: node.name, class: node.liveness, "data-row": "" },
    h("header", h("b", node.name), badge(stateOf(node))),
    h("p", `${node.trust} · ${count(node.tasks, "task")}`),
    h(".lines", gauge("CPU", shown.cpu(node)), gauge("Mem", shown.memory(node)), node.gpus && [h("span", "GPU"), gpuCells(node.gpus, shown)]));
}

let found = {}; // the latest result of matching, which the map knows by its identity

// matching gives the nodes that a search finds, and those of them that a colouring has something to show of.
function matching(all, wanted, colouring) {
  if (found.all === all && found.wanted === wanted && found.colouring === colouring) return found;
  const words = wanted.split(" ");
  const nodes = all?.filter((node) => words.every((word) => node.name.includes(word) || word === stateOf(node) || word === node.trust)) ?? [];
  return (found = { all, wanted, colouring, nodes, coloured: colouring.shows ? nodes.filter(colouring.shows) : nodes });
}

export function fleetPanel(usage, tools) {
  const [colouring, shown] = [colourings[chosen("colour", colourings)], figures[chosen("figures", figures)]];
  const { nodes, coloured } = matching(usage?.data, route().params.search ?? "", colouring);
  const mapped = nodes.length > maxCards;
  return panel("Fleet", [tools, mapped && choices("colour", colourings), nodes.length > 0 && choices("figures", figures)], loaded(usage, (all) => {
    if (!all.length) return empty("No node has joined yet", "Start an agent on each machine that should run tasks.", "berth agent --token-file node.token --join SERVER");
    if (!nodes.length) return empty("No node matches", "Try part of a name, a state such as dead or cordoned, or a tier.");
    if (!mapped) return h(".cards", nodes.map((node) => card(node, shown)));
    return coloured.length ? fleetMap(coloured, colouring, shown) : empty("None of these nodes has a GPU");
  }));
}

export function nodesStat(byLiveness) {
  const { alive = 0, ...others } = byLiveness ?? {};
  const trouble = Object.entries(others).map(([liveness, n]) => `${number(n)} ${liveness}`);
  return stat("Nodes alive", number(alive), trouble.length ? h("span.bad", trouble.join(", ")) : "none is missing");
}

export const nodesPage = () => ({
  title: "Nodes",
  feeds: ["usage"],
  render: ({ status, usage }) => [
    heading("Nodes"),
    h(".stats", status?.data && nodesStat(status.data.nodes), usage?.data && claimStats(usage.data)),
    fleetPanel(usage, search("by name, state or tier")),
  ],
});

function nodeActions({ metadata: { name }, spec }) {
  const act = (action) => () => confirmAction({ action, name });
  return [spec.unschedulable ? button("Uncordon…", act("uncordon")) : button("Cordon…", act("cordon")), button("Drain…", act("drain"))];
}

const lacks = { GossipReachable: "Gossip cannot reach it", Isolated: "Tasks are not isolated", LimitsEnforced: "Limits are not enforced" };

function nodeNotices({ drain, conditions = [] }) {
  const progress = drain?.phase === "Expired" ? "The drain met its deadline" : "Draining";
  return [
    drain?.remaining > 0 && notice("warn", h("b", `${progress}: ${count(drain.remaining, "task")} left.`), (drain.blocked ?? []).map((cause) => h("p", sentence(cause)))),
    conditions.filter((c) => c.status === "False").map((c) => notice("", h("b", `${lacks[c.type] ?? c.type}. `), sentence(c.message))),
  ];
}

function nodeFacts({ metadata, spec, status }, usage) {
  return facts({
    Address: status.address,
    Trust: spec.trust,
    Load: usage?.load != null && percent(usage.load),
    "Free memory": usage?.freeMemory != null && bytes(usage.freeMemory),
    Labels: labels(metadata),
    Capabilities: chips((status.inventory?.capabilities ?? []).map((capability) => capability.name)),
  });
}

function gpuPanel(gpus) {
  const bar = (value, text = percent(value)) => (value == null ? h("span.quiet", "not measured") : h("span.progress", meter(value), text));
  const memory = ({ usedMemory: used, memory: total }) => (used != null && total ? bar(used / total, `${bytes(used)} of ${bytes(total)}`) : bar());
  return panel("GPUs", null, table(gpus, {
    GPU: (gpu) => [h("b", gpu.index), " ", gpu.model],
    Claimed: (gpu) => bar(gpu.claimed),
    Busy: (gpu) => bar(gpu.utilization),
    "Memory in use": memory,
  }));
}

export const nodePage = (name) => ({
  title: name,
  feeds: ["node", "usage", "tasks", "events"],
  scope: { node: name, namespace: "" },
  render: ({ node, usage, tasks, events }) => loaded(node, (found) => {
    if (!found) return empty(`There is no node ${name}`, "It may have been deleted.");
    const use = usage?.data?.[0];
    return [
      heading(name, { above: h("a", { href: section("nodes") }, "Nodes"), beside: use && badge(stateOf(use)), tools: nodeActions(found) }),
      h(".notices", nodeNotices(found.status)),
      h(".stats", use && [stat("Tasks", number(use.tasks), "running or starting"), claimStats([use])]),
      h(".columns", h("div", h("div", use?.gpus && gpuPanel(use.gpus)), taskPanel(tasks)), h("div", panel("Details", null, nodeFacts(found, use)), panel("Events", null, eventList(events)))),
    ];
  }),
});
