import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Polled } from "./poll.ts";
import { addressOf, type Parameters } from "./route.ts";
import type { Answer } from "./server.ts";

/** Where the operator is, and what every page may draw on. */
interface Place {
  namespace: string;
  parameters: Parameters;
  /** The present address, with its namespace. */
  address: string;
  status: Answer<"status">;
  overview: Polled<Answer<"overview">>;
  /** The deployment's clock, which the browser's may differ from. */
  now: number;
  outOfDate: boolean;
}

export const PlaceContext = createContext<Place | undefined>(undefined);

export function usePlace() {
  const place = useContext(PlaceContext);
  if (!place) throw new Error("A page was drawn outside the console's frame.");
  /** The address of a page. It names the namespace, so that it means the same wherever it is pasted. */
  const href = (page: string, parameters: Parameters = {}) =>
    addressOf(page, { namespace: place.namespace, ...parameters });
  return { ...place, href };
}
