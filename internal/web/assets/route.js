// All that a page shows follows from the address, so any view can be linked to.
import { queryOf, session } from "./api.js";

export const everyNamespace = "*";

// Each link of a long table asks for the route.
let parsed = {};

export function route() {
  if (parsed.hash !== location.hash) parsed = parse(location.hash);
  return parsed;
}

function parse(hash) {
  const [path, query] = hash.replace(/^#\/?/, "").split("?");
  // The parser of queries, unlike decodeURIComponent, accepts any text.
  const parts = path.split("/").filter(Boolean).map((part) => new URLSearchParams(`p=${part}`).get("p"));
  return { hash, parts, params: Object.fromEntries(new URLSearchParams(query)) };
}

export function href(parts, params = {}) {
  const query = String(queryOf(params));
  return `#/${parts.map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

// here is the present address with some parameters changed.
export function here(changes) {
  const { parts, params } = route();
  return href(parts, { ...params, ...changes });
}

// adjust changes parameters with no new entry in the browser's history.
export const adjust = (changes) => location.replace(here(changes));

// chosenNamespace is that of the object on the page, or the one picked, or the kubeconfig's.
export function chosenNamespace() {
  const { parts, params } = route();
  return (parts.length === 3 && parts[1]) || params.namespace || session()?.namespace;
}

// section links to a top-level page, and stays in the chosen namespace.
export function section(name) {
  const namespace = chosenNamespace();
  return href(name ? [name] : [], { namespace: namespace !== session()?.namespace && namespace });
}

export const nodeHref = (name) => href(["nodes", name], { namespace: route().params.namespace });
export const workloadHref = (namespace, name, params) => href(["workloads", namespace, name], params);
export const commitHref = (namespace, name) => href(["commits", namespace, name]);
export const versionHref = (namespace, version) => href(["history"], { namespace, version });
