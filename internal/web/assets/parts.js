// The pieces that several pages share.
import { h, unchanging } from "./dom.js";
import { ago, count, dateAndTime, percent, sentence } from "./format.js";
import { adjust, here, nodeHref, route, workloadHref } from "./route.js";

const tones = {
  good: ["Ready", "Succeeded", "Active", "running", "succeeded", "alive", "healthy", "create", "start"],
  busy: ["Updating", "Running", "Pending", "Planned", "Preparing", "Quiescing", "CutPrepared", "Committed", "Activating", "pending", "draining", "update", "move", "replace"],
  warn: ["Waiting", "NotReady", "suspect", "unready", "timeout", "cordoned", "drained", "Warning", "stay"],
  bad: ["Failed", "Aborted", "failed", "exhausted", "refused", "dead", "unhealthy", "drain expired", "delete", "stop"],
};

export const toneOf = (word) => Object.keys(tones).find((tone) => tones[tone].includes(word));
export const badge = (word) => h("span.badge", { class: toneOf(word) }, word);
export const icon = (path) => h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: path }));
export const when = (time) => h("time.quiet", { datetime: time, title: dateAndTime(new Date(time)) }, ago(time));
export const button = (label, onclick, kind) => h("button", { type: "button", onclick, class: kind, key: label }, label);
// prose sets the commands that a message quotes as code.
const prose = (text) => (typeof text === "string" ? text.split(/`(berth [^`]+)`/).map((part, i) => (i % 2 ? h("code", part) : part)) : text);
export const notice = (tone, ...content) => h(".notice", { class: tone, role: "status" }, content.map(prose));
export const empty = (title, hint, command) => h(".empty", h("h3", title), hint && h("p", hint), command && h("code", command));
export const panel = (title, tools, ...body) => h("section.panel", h("header", h("h2", title), h(".tools", tools)), body);
export const facts = (pairs) => h("dl.facts", Object.entries(pairs).map(([term, value]) => value && [h("dt", term), h("dd", value)]));
export const chips = (texts) => texts.length > 0 && h(".chips", texts.map((text) => h("span.chip", text)));
export const labels = ({ labels = {} }) => chips(Object.entries(labels).map((pair) => pair.join("=")));
export const stat = (label, value, detail, extra) => h(".stat", h("h2", label), h("strong", value), extra, h("p", detail));

export function heading(title, { above, beside, tools } = {}) {
  return h("header.heading", h("div", above && h("p.above", above), h(".title", h("h1", title), beside)), h(".tools", tools));
}

// heat is the step, from 0 to 5, of a share's colour.
const heatLimits = [0, 0.25, 0.5, 0.75, 0.9];
export const heat = (share) => 1 + heatLimits.findLastIndex((limit) => share > limit);

export function meter(share, tone = `heat-${Math.max(3, heat(share))}`) {
  return h("span.meter", { role: "img", "aria-label": percent(share), class: tone, style: { "--share": Math.min(1, share ?? 0) } });
}

// loaded shows a feed's data, or why there is none.
export function loaded(feed, show) {
  if (!feed) return h(".loading", { role: "status", "aria-label": "Loading" });
  if (!feed.error) return show(feed.data);
  if (feed.outage) return empty("The cluster does not answer", "This will load by itself once it does.");
  const titles = { 403: "Your credentials do not reach this", 404: "Not found" };
  return empty(titles[feed.error.code] ?? "This could not be loaded", sentence(feed.error.message));
}

// A longer table has columns of set widths, so that the browser can pass over the rows that are out of sight.
const maxFittedRows = 50;
const widths = { Status: "116px", Phase: "116px", Name: "minmax(140px, 3fr)", Task: "minmax(150px, 2fr)", Detail: "minmax(130px, 2fr)", Ready: "200px", Attempt: "72px", Age: "72px" };

// table takes, for each column's title, a function that gives a row's cell. A column that is false is left out.
// A cell may depend on its row and on the address only.
export function table(rows, columns, rowProps = () => ({})) {
  const shown = Object.entries(columns).filter(([, cell]) => cell);
  const context = [route().hash, ...shown.map(([title]) => title)].join();
  const body = rows.map((row) => unchanging("tr", rowProps(row), context + JSON.stringify(row), () => shown.map(([, cell]) => h("td", [cell(row)]))));
  const style = { "--columns": shown.map(([title]) => widths[title] ?? "minmax(96px, 1fr)").join(" ") };
  return h(".scroll", h("table", { class: rows.length > maxFittedRows && "long", style }, h("thead", h("tr", shown.map(([title]) => h("th", title)))), h("tbody", body)));
}

export const rowLink = (target, text) => h("a.name", { href: target, "data-row": "" }, text);

export function more(page) {
  if (!page.more) return null;
  const rows = 4 * page.items.length;
  const further = page.items.length >= (route().params.rows ?? 0) && h("a", { href: here({ rows }) }, "Show more");
  return h("footer.more", `The first ${count(page.items.length, "row")}. `, further);
}

// chosen is the key of options that a parameter names, or else the first.
export const chosen = (param, options) => (Object.hasOwn(options, route().params[param]) ? route().params[param] : Object.keys(options)[0]);

// choices is a row of links, each of which sets a parameter. An option is its label, or has one.
export function choices(param, options) {
  const current = chosen(param, options);
  const link = ([value, named]) => h("a", { href: here({ [param]: value }), "aria-current": value === current && "true" }, named.label ?? named);
  return h("nav.choices", { "aria-label": param }, Object.entries(options).map(link));
}

export function search(what) {
  const oninput = (event) => adjust({ search: event.target.value });
  // What is being typed is ahead of the address.
  const draw = (input) => document.activeElement !== input && (input.value = route().params.search ?? "");
  return h("input", { id: "search", type: "search", placeholder: `Find ${what}`, "aria-label": `Find ${what}`, autocomplete: "off", oninput, draw });
}

export function eventList(feed, { subjects } = {}) {
  const subject = (e) => h("a.name", { href: e.kind === "Node" ? nodeHref(e.name) : workloadHref(e.namespace, e.name), "data-row": "" }, e.name);
  const item = (e) =>
    h("li", { class: toneOf(e.type) }, h("div", subjects && [subject(e), " "], h("b", e.reason), e.count > 1 && ` ×${e.count}`, h("p", prose(e.message))), when(e.time));
  return loaded(feed, (page) =>
    page.items.length ? [h("ol.events", page.items.map(item)), more(page)] : empty("No events", "The leader keeps what happened lately, until another takes over."),
  );
}

export function diffList(diffs) {
  const line = (text) => h("span", { class: { "+": "added", "-": "removed", "@": "gap" }[text[0]] }, text[0] === "@" ? "⋯" : text.replace(/^./, "$& "));
  const item = ({ workload, action, lines }) =>
    h(".diff", h("header", h("b", workload), badge(action)), h("pre", lines.items.filter((text, i) => i > 0 || text[0] !== "@").map(line), lines.more && line(" The rest is left out.")));
  return [diffs.items.map(item), diffs.more && h("p.quiet", `The first ${count(diffs.items.length, "workload")}.`)];
}
