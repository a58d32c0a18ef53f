import type { Client } from "../../sdk/index.ts";
import { name } from "../../shared/protocol/fields.ts";
import { DEFAULT_NAMESPACE } from "../../shared/protocol/operation.ts";
import { validate } from "../../shared/protocol/validate.ts";
import { consoleChanges } from "./changes.ts";
import { monitor } from "./monitor.ts";
import { download } from "./payloads.ts";
import { consoleReads, type Setting } from "./reads.ts";
import { streamLines } from "./stream.ts";

type Query = Record<string, string>;

/** What the page may ask for, by name. It is the page's own, and no public interface. */
export interface ConsoleApi {
  reads: Map<string, (query: Query) => Promise<unknown>>;
  changes: Map<string, (query: Query, body: unknown) => Promise<unknown>>;
  stream(query: Query, signal: AbortSignal): AsyncIterable<string>;
  download(query: Query): ReturnType<typeof download>;
}

/** A request names its namespace in its query. One that does not is for the namespace that the console started in. */
export function consoleApi(client: Client, setting: Setting): ConsoleApi {
  const watched = monitor(client, setting.target);
  const checked = (namespace = setting.target.namespace ?? DEFAULT_NAMESPACE) => validate(name, namespace, "namespace");
  const api: ConsoleApi = {
    reads: new Map(),
    changes: new Map(),
    stream: (query, signal) => streamLines(client, { ...query, namespace: checked(query.namespace) }, signal),
    download: (query) => download(client, { ...query, namespace: checked(query.namespace) }),
  };
  // A page asks again while the deployment hangs, and those requests must not pile up on it.
  const underWay = new Map<string, Promise<unknown>>();

  for (const [readName, read] of Object.entries(consoleReads(client, watched, setting))) {
    api.reads.set(readName, async ({ namespace, ...query }) => {
      const key = JSON.stringify([readName, namespace, query]);
      const answer = underWay.get(key) ?? read(checked(namespace), query);
      underWay.set(key, answer);
      try {
        return await answer;
      } finally {
        if (underWay.get(key) === answer) underWay.delete(key);
      }
    });
  }

  for (const [changeName, { apply }] of Object.entries(consoleChanges(client))) {
    api.changes.set(changeName, async (query, body) => {
      const namespace = checked(query.namespace);
      try {
        return await apply(namespace, body);
      } finally {
        // A refusal also means that the page is behind, so no read from before either outcome is used again.
        watched.forget(namespace);
        underWay.clear();
      }
    });
  }
  return api;
}
