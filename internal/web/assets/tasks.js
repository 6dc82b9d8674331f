// The table of tasks, which workloads and nodes share.
import { h } from "./dom.js";
import { badge, choices, empty, loaded, more, panel, rowLink, table } from "./parts.js";
import { here, nodeHref, workloadHref } from "./route.js";

const given = (cell) => cell !== "-" && cell;
// The reason in "refused:REASON" has no room in a badge, and Detail gives the cause.
const phaseOf = (task) => (task.Phase === "running" && task.Ready === "no" ? "unready" : task.Phase.split(":")[0]);
// A task is named WORKLOAD-INDEX-ID.
const workloadOf = (task) => task.Name.replace(/-\d+-\w+$/, "");

// taskPanel lists a workload's tasks, with the selected one marked, or with no selection a node's.
export function taskPanel(feed, selection) {
  const target = (task) => (selection ? here({ task: task.Name, previous: null }) : workloadHref(task.Namespace, workloadOf(task), { task: task.Name }));
  const columns = {
    Task: (task) => rowLink(target(task), task.Name),
    Namespace: !selection && ((task) => task.Namespace),
    Node: selection && ((task) => h("a", { href: nodeHref(task.Node) }, task.Node)),
    Phase: (task) => badge(phaseOf(task)),
    Attempt: (task) => task.Attempt,
    Age: (task) => h("span.quiet", task.Age),
    Detail: (task) => h("span.detail", given(task.Detail) || [given(task.Ports), given(task.GPUs) && `GPU ${task.GPUs}`].filter(Boolean).join(" · ")),
  };
  const rowProps = (task) => ({ key: task.Name, class: task.Name === selection?.task && "selected" });
  const phases = choices("phase", { "": "Current", running: "Running", pending: "Pending", failed: "Failed", canceled: "Stopped" });
  return panel("Tasks", phases, loaded(feed, (page) => (page.items.length ? [table(page.items, columns, rowProps), more(page)] : empty("No tasks"))));
}
