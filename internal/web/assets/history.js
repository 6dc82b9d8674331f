// The versions of a namespace, with their diffs.
import { confirmAction } from "./actions.js";
import { changeSummary } from "./commits.js";
import { h } from "./dom.js";
import { count, dateAndTime, sentence } from "./format.js";
import { button, diffList, empty, facts, heading, loaded, more, panel, when } from "./parts.js";
import { chosenNamespace, commitHref, everyNamespace, here, route } from "./route.js";

function versionPanel(namespace, version, links, diffs) {
  const link = links.find((l) => l.version === version);
  const revert = (label, to) => button(label, () => confirmAction({ action: "revert", namespace, version: to }));
  return panel(`Version ${version}`, version === links[0].version ? revert("Undo…", version - 1) : revert("Revert to this…", version),
    link && facts({
      By: link.user,
      When: dateAndTime(new Date(link.time)),
      Commit: link.commit ? h("a", { href: commitHref(namespace, link.commit) }, link.commit) : "a direct write",
      Digest: h("code", link.digest),
    }),
    h(".diffs", loaded(diffs?.error || diffs?.data?.version === version ? diffs : null, (shown) => diffList(shown.diffs))));
}

function historyView({ history, diffs }) {
  const namespace = chosenNamespace();
  if (namespace === everyNamespace) return h("section.panel", empty("Choose a namespace", "Each has a history of its own."));
  return loaded(history, (page) => {
    if (!page.items.length) return h("section.panel", empty("Nothing has changed yet", sentence(`each change to a workload in ${namespace} will be a version here`)));
    const selected = Number(route().params.version) || page.items[0].version;
    const item = (link) =>
      h("li", { key: link.version, class: link.version === selected && "selected" },
        h("a", { href: here({ version: link.version }), "data-row": "" }, h("b", `v${link.version}`), h("span", changeSummary(link.changes), h("small", link.user)), when(link.time)));
    return h(".columns.narrow-first",
      panel(count(page.items[0].version, "version"), null, h("ol.versions", page.items.map(item)), more(page)),
      versionPanel(namespace, selected, page.items, diffs));
  });
}

export const historyPage = () => ({
  title: "History",
  feeds: ["history", "diffs"],
  scope: { version: route().params.version },
  render: (feeds) => [heading("History"), historyView(feeds)],
});
