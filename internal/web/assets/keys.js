// The keys that work on every page.
import { closeButton, showDialog } from "./actions.js";
import { h } from "./dom.js";
import { section } from "./route.js";

export function showKeys() {
  const keys = { "1 … 6": "Go to a section", "j  k": "Next and previous row", Enter: "Open the row", "/": "Find", Esc: "Leave a field or a dialog", "?": "This list" };
  const entry = ([names, meaning]) => [h("dt", names.split("  ").map((name) => h("kbd", name))), h("dd", meaning)];
  showDialog("Keyboard", h("dl.facts", Object.entries(keys).map(entry)), h("footer", closeButton("Close")));
}

function moveFocus(step) {
  const rows = [...document.querySelectorAll("main [data-row]")];
  rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
}

export function listenForKeys(sectionNames) {
  const commands = { j: () => moveFocus(1), k: () => moveFocus(-1), "/": () => document.getElementById("search")?.focus(), "?": showKeys };
  sectionNames.forEach((name, i) => (commands[i + 1] = () => (location.hash = section(name))));
  addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
    if (event.target.matches("input, select")) {
      if (event.key === "Escape") event.target.blur();
    } else if (commands[event.key]) {
      event.preventDefault();
      commands[event.key]();
    }
  });
}
