// Calls to the gateway. Paths are relative, so that a proxy can serve the page under a prefix.

const KEY = "headstart-key";
const TIMEOUT_MS = 90_000;

export const key = () => sessionStorage.getItem(KEY);
export const setKey = (text) => (text === null ? sessionStorage.removeItem(KEY) : sessionStorage.setItem(KEY, text));
export const pathOf = (...names) => ["v1", ...names.map(encodeURIComponent)].join("/");

// What the key allows. It is filled in on signing in.
export const grant = { tenant: "", scopes: [] };
export const may = (scope) => grant.scopes.includes(scope);

// An error has a `status` if the server replied.
export async function send(method, path, { body, signal, headers = {} } = {}) {
  if (key() !== null) headers.Authorization = `Bearer ${key()}`;
  const response = await fetch(path, { method, headers, signal, body: JSON.stringify(body) }).catch((error) => {
    throw new Error(error.name === "TypeError" ? "The server cannot be reached." : "The server is not answering.");
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(error?.message ?? `The server replied ${response.status}.`), { status: response.status, code: error?.code });
}

export async function call(method, path, body, headers) {
  return (await send(method, path, { body, headers, signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
}

export const get = (path, parameters) => call("GET", parameters ? `${path}?${new URLSearchParams(parameters)}` : path);

// Gives null for what does not exist.
export const find = (path) => get(path).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
