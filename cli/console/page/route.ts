import { useEffect, useState } from "preact/hooks";

export type Parameters = Record<string, string | undefined>;

export interface Route {
  page: string;
  namespace?: string;
  parameters: Parameters;
}

/** A URL's query, leaving out parameters that are not set. */
export function queryOf(parameters: Parameters): string {
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(parameters)) if (value) query.set(name, value);
  return query.size > 0 ? `?${query}` : "";
}

export const addressOf = (page: string, parameters: Parameters): string => `#/${page}${queryOf(parameters)}`;

function currentRoute(): Route {
  const [, page = "", query = ""] = /^#\/(\w*)\??(.*)/.exec(location.hash) ?? [];
  const { namespace, ...parameters } = Object.fromEntries(new URLSearchParams(query));
  return { page, namespace: namespace || undefined, parameters };
}

/**
 * Adds the namespace to an address that has none, so that it means the same wherever it is pasted.
 * The address is read anew: it may have changed since the page was drawn, and writing the drawn one would undo that.
 */
export function nameNamespace(home: string): void {
  const { page, namespace, parameters } = currentRoute();
  if (namespace === undefined) history.replaceState(null, "", addressOf(page, { namespace: home, ...parameters }));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const follow = () => setRoute(currentRoute());
    addEventListener("hashchange", follow);
    // The address may have changed between the first drawing and this effect.
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}
