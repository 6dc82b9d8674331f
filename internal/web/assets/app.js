// Picks the page for the address, subscribes to its feeds, and draws it inside the frame.
import { enter, queryOf, session, subscribe } from "./api.js";
import { commitPage, commitsPage } from "./commits.js";
import { h, patch } from "./dom.js";
import { nodePage, nodesPage } from "./fleet.js";
import { sentence } from "./format.js";
import { historyPage } from "./history.js";
import { listenForKeys, showKeys } from "./keys.js";
import { releaseLogs } from "./logs.js";
import { eventsPage, overviewPage } from "./overview.js";
import { button, empty, icon, notice } from "./parts.js";
import { chosenNamespace, everyNamespace, here, href, route, section } from "./route.js";
import { workloadPage, workloadsPage } from "./workloads.js";

// A section has a page for all of its objects, and perhaps one for each.
const sections = new Map([
  ["", { all: overviewPage, icon: "M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z" }],
  ["nodes", { all: nodesPage, one: nodePage, icon: "M3 4h14v5H3zM3 11h14v5H3zM6 6.5h.01M6 13.5h.01" }],
  ["workloads", { all: workloadsPage, one: workloadPage, icon: "M10 2.5l7 3.5v8l-7 3.5L3 14V6zM3 6l7 3.5L17 6M10 9.5v8" }],
  ["commits", { all: commitsPage, one: commitPage, icon: "M2 10h5M13 10h5M7 10a3 3 0 1 0 6 0a3 3 0 1 0-6 0" }],
  ["history", { all: historyPage, icon: "M3 10a7 7 0 1 0 14 0a7 7 0 1 0-14 0M10 6v4l3 2" }],
  ["events", { all: eventsPage, icon: "M2 10h4l2-6l4 12l2-6h4" }],
]);

const missingPage = { title: "Not found", feeds: [], render: () => empty("There is no such page", "Choose a section.") };

let page = { title: "Opening", feeds: [], render: () => null }; // until a link's key has been traded
let feeds = {};
let subscription = {};
let lost = null; // why `berth ui` does not answer
let drawDue = false;

function pageFor([name = "", ...rest]) {
  const { all, one } = sections.get(name) ?? {};
  const make = rest.length ? one : all;
  return make?.length === rest.length ? make(...rest) : missingPage;
}

function navigate() {
  const { parts, params } = route();
  if (params.key) return letIn(params.key);
  page = pageFor(parts);
  const namespace = chosenNamespace() === everyNamespace ? "" : chosenNamespace();
  const query = String(queryOf({ feed: ["status", "namespaces", ...page.feeds], namespace, rows: params.rows, phase: params.phase, ...page.scope }));
  const subject = href(parts, { namespace });
  if (subject !== subscription.subject) {
    feeds = { status: feeds.status, namespaces: feeds.namespaces };
    scrollTo(0, 0);
  }
  // A hidden tab holds no connection, as a browser has few for all its tabs.
  const wanted = !document.hidden && query;
  if (wanted !== subscription.query || subject !== subscription.subject) {
    subscription.controller?.abort();
    subscription = { query: wanted, subject, controller: new AbortController() };
    if (wanted) subscribe(query, subscription.controller.signal, receive, (error) => ((lost = error), redraw()));
  }
  releaseLogs();
  redraw();
}

async function letIn(key) {
  history.replaceState(null, "", here({ key: null }));
  // A link that was used before does no harm if this browser has the session. If not, the feeds are refused.
  await enter(key).catch(() => {});
  subscription.query = null;
  navigate();
}

function receive({ feed, data, error }) {
  // While the cluster has no leader, what was last known says more than an error.
  const keep = error?.code === 503 && feeds[feed]?.data;
  feeds[feed] = keep ? { data: keep } : { data, error };
  feeds[feed].outage = error?.code === 503 && error.message;
  lost = null;
  redraw();
}

function redraw() {
  drawDue ||= requestAnimationFrame(() => {
    drawDue = false;
    document.title = `${page.title} · berth`;
    patch(document.getElementById("app"), lost?.code === 401 ? [lockedOut()] : [sidebar(), h("main", { key: subscription.subject }, warnings(), page.render(feedsToShow()))]);
    releaseLogs();
  });
}

const leaderless = () => feeds.status?.data?.leader === "";

// With no leader, a feed that has not loaded will not, so the page says so without waiting for its error.
function feedsToShow() {
  const unanswered = leaderless() ? page.feeds.map((name) => [name, { error: {}, outage: true }]) : [];
  return { ...Object.fromEntries(unanswered), ...feeds };
}

const logo = () => h("img", { src: "icon.svg", alt: "", width: 28, height: 28 });

function lockedOut() {
  return h(".locked", logo(), empty("This browser has not been let in", "A link works once, and ends with the command that printed it. Open the newest link in your terminal, or run:", "berth ui"));
}

const outage = () => Object.values(feeds).find((feed) => feed?.outage)?.outage;

function warnings() {
  return h(".notices",
    lost && notice("bad", h("b", "berth ui does not answer. "), "This is what was last known. If it has stopped, run it again and open its link."),
    !lost && outage() && notice("bad", h("b", "This is what was last known. "), sentence(outage().replace(/: context deadline exceeded$/, ""))),
    feeds.status?.data?.warnings?.map((warning) => notice(leaderless() ? "bad" : "warn", sentence(warning))));
}

function namespacePicker() {
  const chosen = chosenNamespace();
  const names = new Set([everyNamespace, ...(feeds.namespaces?.data ?? []), chosen, session()?.namespace]);
  const onchange = ({ target }) => (location.hash = href(route().parts.slice(0, 1), { namespace: target.value }));
  const option = (name) => h("option", { value: name }, name === everyNamespace ? "All namespaces" : name);
  return h("label.picker", "Namespace", h("select", { key: [...names].join(), value: chosen, onchange }, [...names].map(option)));
}

const themes = ["system", "light", "dark"];

function setTheme(theme) {
  localStorage.setItem("berth-theme", theme);
  document.documentElement.dataset.theme = theme;
  redraw();
}

function sidebar() {
  const current = route().parts[0] ?? "";
  const link = ([name, { all, icon: path }], i) =>
    h("a", { href: section(name), "aria-current": name === current && "page" }, icon(path), all().title, h("kbd", { "aria-hidden": "true" }, i + 1));
  const { theme } = document.documentElement.dataset;
  const nextTheme = () => setTheme(themes[(themes.indexOf(theme) + 1) % themes.length]);
  const live = !lost && !outage() && !leaderless();
  return h("aside",
    h("a.brand", { href: section("") }, logo(), "berth", h("span.badge", { class: live ? "good" : "bad" }, live ? "live" : "stale")),
    namespacePicker(),
    h("nav", { "aria-label": "Sections" }, [...sections].map(link)),
    h("footer", h("button.plain", { onclick: nextTheme }, `Theme: ${theme}`), button("Keyboard", showKeys, "plain")));
}

addEventListener("hashchange", navigate);
addEventListener("visibilitychange", navigate);
addEventListener("resize", redraw);
setInterval(redraw, 2000); // for the times that count up
matchMedia("(prefers-color-scheme: dark)").onchange = redraw;
listenForKeys([...sections.keys()]);
setTheme(localStorage.getItem("berth-theme") ?? "system");
navigate();
