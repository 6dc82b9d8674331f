// Follows one task's output. The text goes straight into its element, and no page is drawn again for it.
import { queryOf, request, textOf } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { choices, panel } from "./parts.js";
import { route } from "./route.js";

const maxCharacters = 200_000;
const retryAfter = 2000;
const colourCodes = /\x1b\[[0-9;]*m/g;

let following = null;

export function logPanel(namespace, task) {
  const query = String(queryOf({ namespace, task, previous: route().params.previous }));
  const draw = (element) => {
    if (following?.element === element) return;
    following?.controller.abort();
    following = { element, controller: new AbortController() };
    follow(query, element, following.controller.signal);
  };
  const output = h("pre.log", { key: query, tabindex: 0, role: "log", "aria-live": "off", "aria-label": `Output of ${task}`, draw });
  return panel(["Output of ", h("code", task)], choices("previous", { "": "Latest attempt", true: "Previous" }), output);
}

// releaseLogs frees the connection once the output is out of sight: a browser has few for all its tabs.
export function releaseLogs() {
  if (following && (document.hidden || !following.element.isConnected)) {
    following.controller.abort();
    following = null;
  }
}

async function follow(query, element, signal) {
  let [text, due] = ["", false];
  const show = () => {
    const atEnd = element.scrollTop + element.clientHeight > element.scrollHeight - 24;
    const shown = element.firstChild ?? element.appendChild(new Text());
    // Appending keeps what the reader has selected.
    if (text.startsWith(shown.data)) shown.appendData(text.slice(shown.length));
    else shown.data = text;
    if (atEnd) element.scrollTop = element.scrollHeight;
    due = false;
  };
  while (!signal.aborted) {
    try {
      const response = await request(`logs?${query}`, { signal });
      [text, element.dataset.state] = ["", "Following…"];
      for await (const chunk of textOf(response)) {
        text += chunk.replace(colourCodes, "");
        if (text.length > maxCharacters) text = text.slice(-maxCharacters / 2);
        due ||= requestAnimationFrame(show);
      }
      element.dataset.state = "End of output.";
      return;
    } catch (error) {
      element.dataset.state = error instanceof Error ? "The output was cut short. Trying again…" : sentence(error.message);
      await new Promise((resolve) => setTimeout(resolve, retryAfter));
    }
  }
}
