// The token is kept in the browser's storage, which belongs to one port. A cookie would be sent to every server on this
// machine, whoever runs it.

const KEY = "taskberth-token";

/** Takes the token out of the address, so that no link, bookmark or screenshot has it. */
export function keepToken(): void {
  const token = new URLSearchParams(location.search).get("token");
  if (token === null) return;
  localStorage.setItem(KEY, token);
  history.replaceState(null, "", location.pathname + location.hash);
}

/** The storage is read for each request, so an open page recovers once a new address is opened in any tab. */
export function authorization(): Record<string, string> {
  return { authorization: `Bearer ${encodeURIComponent(localStorage.getItem(KEY) ?? "")}` };
}
