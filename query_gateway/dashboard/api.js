// Calls to the gateway. Paths are relative, so that a proxy can serve the page under a prefix.

const KEY = "headstart-key";
const RECONNECT_MS = 1000;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;
export const setKey = (key) => (key === null ? sessionStorage.removeItem(KEY) : sessionStorage.setItem(KEY, key));
export const pathOf = (...names) => ["v1/sessions", ...names.map(encodeURIComponent)].join("/");
export const pause = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

async function send(method, path, { body, signal, headers = {} }) {
  if (hasKey()) headers.Authorization = `Bearer ${sessionStorage.getItem(KEY)}`;
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const message = reply?.error?.message ?? `The server replied ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function call(method, path, body, signal) {
  return (await send(method, path, { body, signal })).json();
}

// The browser's EventSource cannot send a key. Event 0 asks for all that the gateway still holds.
export async function follow(session, signal, onAnswer) {
  let lastId = "0";
  while (!signal.aborted) {
    try {
      const path = `v1/events?sessions=${encodeURIComponent(session)}`;
      const { body } = await send("GET", path, { signal, headers: { "Last-Event-ID": lastId } });
      const reader = body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let read; !(read = await reader.read()).done; ) {
        const lines = (rest + read.value).split("\n");
        rest = lines.pop();
        for (const line of lines) {
          if (line.startsWith("id: ")) lastId = line.slice(4);
          const event = line.startsWith("data: ") && JSON.parse(line.slice(6));
          if (event?.kind === "answer") onAnswer(event);
        }
      }
    } catch {
      // The list of sessions meets the same trouble, and reports it.
    }
    await pause(RECONNECT_MS);
  }
}
