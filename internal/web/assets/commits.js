// Commits as timelines.
import { confirmAction } from "./actions.js";
import { h } from "./dom.js";
import { duration } from "./format.js";
import { badge, button, empty, facts, heading, loaded, more, notice, panel, rowLink, toneOf, when } from "./parts.js";
import { commitHref, nodeHref, section, versionHref, workloadHref } from "./route.js";
import { workloadTable } from "./workloads.js";

const order = ["Pending", "Planned", "Preparing", "Quiescing", "CutPrepared", "Committed", "Activating", "Active"];
const finished = (phase) => ["Active", "Superseded", "Aborted"].includes(phase);
const fewNames = 6;

// timeline has each phase entered, with how long it took, then those that must follow.
function timeline({ phase, timeline: entered = [] }) {
  const step = ({ phase: name, time }, i) => {
    const next = entered[i + 1];
    const took = duration(Math.max(0, (next ? Date.parse(next.time) : Date.now()) - Date.parse(time)));
    const last = finished(name) ? new Date(time).toLocaleTimeString() : `${took} so far`;
    return h("li", { class: next ? "past" : toneOf(name), "aria-current": !next && "step" }, h("b", name), h("span", next ? took : last));
  };
  const ahead = finished(phase) ? [] : order.slice(order.indexOf(phase) + 1);
  return h("ol.timeline", entered.map(step), ahead.map((name) => h("li.ahead", h("b", name))));
}

export function changeSummary(changes) {
  const names = (changes ?? []).slice(0, fewNames).map((change) => `${change.action} ${change.workload}`);
  if (changes?.length > fewNames) names.push(`and ${changes.length - fewNames} more`);
  return names.join(", ") || "no workload changes";
}

export function commitItem({ metadata, status = {} }) {
  return h("article.commit", { key: metadata.uid },
    h("header", rowLink(commitHref(metadata.namespace, metadata.name), metadata.name), badge(status.phase), h("span.detail", changeSummary(status.changes)), when(metadata.creationTimestamp)),
    timeline(status),
    status.message && h("p.detail", status.reason && h("b", `${status.reason}: `), status.message));
}

export const noCommits = () => empty("No commits yet", "A commit changes many workloads, all or none.", "berth commit -f manifests/");

export const commitsPage = () => ({
  title: "Commits",
  feeds: ["commits"],
  render: ({ commits }) => [
    heading("Commits"),
    h("section.panel", loaded(commits, (page) => (page.items.length ? [page.items.map(commitItem), more(page)] : noCommits()))),
  ],
});

function commitFacts(namespace, { version, changes = [], roster = [] }) {
  const shownNodes = 60;
  const change = (c) => h("p", badge(c.action), " ", h("a", { href: workloadHref(namespace, c.workload) }, c.workload));
  return facts({
    Version: version && h("a", { href: versionHref(namespace, version) }, `${version}, with its diff`),
    Changes: changes.length ? changes.map(change) : "none",
    Roster: roster.length > 0 && h(".chips", roster.slice(0, shownNodes).map((node) => h("a.chip", { href: nodeHref(node) }, node)),
      roster.length > shownNodes && `and ${roster.length - shownNodes} more`),
  });
}

// awaited lists the changed workloads that hold a commit up. Each one's page says why.
function awaited({ changes = [] }, workloads) {
  const changed = new Set(changes.map((change) => change.workload));
  const items = workloads?.data?.items.filter((row) => changed.has(row.Name) && row.Mode !== "Batch" && row.Status !== "Ready");
  return items?.length > 0 && panel("Waiting for", null, workloadTable({ data: { items } }, { brief: true }));
}

export const commitPage = (namespace, name) => ({
  title: name,
  feeds: ["commits", "workloads"],
  scope: { commit: name },
  render: ({ commits, workloads }) => loaded(commits, ({ items: [commit] }) => {
    if (!commit) return empty(`There is no commit ${name} in ${namespace}`, "Finished commits are kept for a while. The history has what they changed.");
    const { status = {} } = commit;
    const abortable = order.slice(0, order.indexOf("Committed")).includes(status.phase);
    const above = [h("a", { href: section("commits") }, "Commits"), ` / ${namespace}`];
    return [
      heading(name, { above, beside: badge(status.phase), tools: abortable && button("Abort…", () => confirmAction({ action: "abort", namespace, name })) }),
      h(".notices", status.message && notice(toneOf(status.phase), status.reason && h("b", `${status.reason}: `), status.message)),
      panel("Phases", null, h("article.commit", timeline(status))),
      h("div", status.phase === "Activating" && awaited(status, workloads)),
      panel("Plan", null, commitFacts(namespace, status)),
    ];
  }),
});
