// Calls the dashboard's server. Storage, unlike a cookie, belongs to this port alone.

const SESSION = "peermr-session-1";

export class SignedOut extends Error {}

// Exchanges a link's key for a session. A used link leaves an earlier session as it is.
export async function signIn(key) {
  const response = await fetch("/api/session", { method: "POST", headers: bearer(key) });
  if (response.ok) localStorage.setItem(SESSION, (await response.json()).session);
}

// A connection through a tunnel may stall for good while a new one works. So a request is given up
// when nothing of its answer has come for `silenceSeconds`, however long the whole takes.
export async function get(path, query, silenceSeconds, abort = new AbortController()) {
  let timer;
  const wait = () => {
    clearTimeout(timer);
    timer = setTimeout(() => abort.abort(new Error("no answer in time")), 1000 * silenceSeconds);
  };
  const watch = new TransformStream({
    transform(chunk, stream) {
      wait();
      stream.enqueue(chunk);
    },
  });
  try {
    wait();
    const response = await fetch(`${path}?${new URLSearchParams(query)}`, {
      headers: bearer(localStorage.getItem(SESSION) ?? ""),
      signal: abort.signal,
    });
    if (response.status === 401) throw new SignedOut();
    const text = await new Response(response.body.pipeThrough(watch)).text();
    if (!response.ok) throw new Error(text);
    return JSON.parse(text);
  } finally {
    clearTimeout(timer);
  }
}

const bearer = (secret) => ({ Authorization: `Bearer ${encodeURIComponent(secret)}` });
