// Talks to `berth ui`. The token is kept in localStorage which, unlike a cookie, no other port can read.

const storageKey = "berth-session";
const retryAfter = 1000;

export const session = () => JSON.parse(localStorage.getItem(storageKey));

export async function enter(key) {
  localStorage.setItem(storageKey, JSON.stringify(await post("session", { key })));
}

// request rejects with {code, message}, or with the browser's error if nothing answers.
export async function request(path, options) {
  const response = await fetch(`/api/${path}`, { ...options, headers: { Authorization: `Bearer ${session()?.token}` } });
  if (!response.ok) throw await response.json();
  return response;
}

export async function post(path, body) {
  return (await request(path, { method: "POST", body: JSON.stringify(body) })).json();
}

export async function* textOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; !(chunk = await reader.read()).done; ) yield chunk.value;
}

export function queryOf(values) {
  return new URLSearchParams(Object.entries(values).flatMap(([name, value]) => [value].flat().filter(Boolean).map((one) => [name, one])));
}

// subscribe hands on each message of the feeds in query, and connects again until signal ends it.
export async function subscribe(query, signal, onMessage, onLost) {
  while (!signal.aborted) {
    try {
      let rest = "";
      for await (const text of textOf(await request(`live?${query}`, { signal }))) {
        const lines = text.split("\n");
        lines[0] = rest + lines[0];
        rest = lines.pop();
        for (const line of lines) onMessage(JSON.parse(line));
      }
    } catch (error) {
      if (signal.aborted) return;
      onLost(error);
    }
    await new Promise((resolve) => setTimeout(resolve, retryAfter));
  }
}
