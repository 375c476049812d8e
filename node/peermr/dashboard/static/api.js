// Calls the dashboard's server. Storage, unlike a cookie, belongs to this port alone.

const SESSION = "peermr-session-1";

export class SignedOut extends Error {}

// Exchanges the link's key, if there is one. A used link leaves an earlier session as it is.
export async function signIn() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (key === null) return;
  history.replaceState(null, "", "/");
  const response = await fetch("/api/session", { method: "POST", headers: bearer(key) });
  if (response.ok) localStorage.setItem(SESSION, (await response.json()).session);
}

export async function get(path, query) {
  const headers = bearer(localStorage.getItem(SESSION) ?? "");
  const response = await fetch(`${path}?${new URLSearchParams(query)}`, { headers });
  if (response.status === 401) throw new SignedOut();
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const bearer = (secret) => ({ Authorization: `Bearer ${encodeURIComponent(secret)}` });
