import type { ComponentType } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { ActionsProvider } from "./actions.tsx";
import { browserZone, clock } from "./format.ts";
import { EventsPage } from "./pages/events.tsx";
import { GroupPage, GroupsPage } from "./pages/groups.tsx";
import { OverviewPage } from "./pages/overview.tsx";
import { SchedulePage, SchedulesPage } from "./pages/schedules.tsx";
import { SequencePage, SequencesPage } from "./pages/sequences.tsx";
import { TaskPage } from "./pages/task.tsx";
import { TasksPage } from "./pages/tasks.tsx";
import { WorkersPage } from "./pages/workers.tsx";
import { Heading, Unanswered } from "./parts.tsx";
import { PlaceContext, usePlace } from "./place.ts";
import type { Polled } from "./poll.ts";
import { oldestAnswerAt, useOutage, usePoll } from "./polls.ts";
import { addressOf, nameNamespace, type Route, useRoute } from "./route.ts";
import type { Answer } from "./server.ts";

interface Page {
  View: ComponentType;
  /** Its name in the navigation. A page without one belongs `under` another. */
  label?: string;
  under?: string;
}

const OVERVIEW: Page = { label: "Overview", View: OverviewPage };
const PAGES = new Map<string, Page>([
  ["", OVERVIEW],
  ["tasks", { label: "Tasks", View: TasksPage }],
  ["task", { under: "tasks", View: TaskPage }],
  ["workers", { label: "Workers", View: WorkersPage }],
  ["groups", { label: "Groups", View: GroupsPage }],
  ["group", { under: "groups", View: GroupPage }],
  ["schedules", { label: "Schedules", View: SchedulesPage }],
  ["schedule", { under: "schedules", View: SchedulePage }],
  ["sequences", { label: "Sequences", View: SequencesPage }],
  ["sequence", { under: "sequences", View: SequencePage }],
  ["events", { label: "Events", View: EventsPage }],
]);

export function App() {
  const route = useRoute();
  const polled = usePoll("status", { namespace: route.namespace });
  const failing = useOutage();
  // The frame stays while another namespace's status is on its way.
  const known = useRef<Answer<"status">>(undefined);
  known.current = polled.value ?? known.current;
  return (
    <ActionsProvider>
      {known.current ? (
        <Console route={route} status={known.current} failing={failing} />
      ) : (
        <main class="sheet alone">
          {failing && <Outage failing={failing} />}
          <Heading title="Taskberth" />
          <Unanswered polled={polled} />
        </main>
      )}
    </ActionsProvider>
  );
}

function Console({ route, status, failing }: { route: Route; status: Answer<"status">; failing?: Polled<unknown> }) {
  const { parameters, namespace = status.home } = route;
  const name = PAGES.has(route.page) ? route.page : "";
  const { View, under } = PAGES.get(name) ?? OVERVIEW;
  const overview = usePoll("overview", { namespace });
  const address = addressOf(name, { namespace, ...parameters });
  useEffect(() => nameNamespace(status.home), [route]);

  // A queue's page is the overview of that one queue.
  const list = under ?? (name === "" && parameters.queue ? name : undefined);
  const lastAddresses = useRef(new Map<string, string>()).current;
  if (list === undefined) lastAddresses.set(addressOf(name, { namespace }), address);

  const place = {
    namespace,
    parameters,
    address,
    status,
    overview,
    now: Date.parse(status.now),
    outOfDate: Boolean(failing),
  };
  return (
    <PlaceContext.Provider value={place}>
      <Sidebar current={under ?? name} />
      <div class={failing ? "sheet stale" : "sheet"}>
        {failing && <Outage failing={failing} />}
        <main>
          {!status.accepting && name !== "" && (
            <p class="banner held">The deployment is drained: it refuses new tasks in every namespace.</p>
          )}
          {status.trouble && name !== "" && (
            <p class={`banner ${status.trouble.level}`}>
              {status.trouble.headline} Workers that look silent or missing may be sound.{" "}
              <a href={addressOf("", { namespace })}>See what to do</a>.
            </p>
          )}
          {list !== undefined && <WayBack list={list} lastAddresses={lastAddresses} />}
          <View key={under ? address : namespace} />
        </main>
      </div>
    </PlaceContext.Provider>
  );
}

/** Leads to the list that a page belongs under, with the filter and the page that it last had. */
function WayBack({ list, lastAddresses }: { list: string; lastAddresses: Map<string, string> }) {
  const plain = usePlace().href(list);
  return (
    <a class="back" href={lastAddresses.get(plain) ?? plain}>
      Back to {PAGES.get(list)?.label?.toLowerCase()}
    </a>
  );
}

function Outage({ failing: { outage, answeredAt } }: { failing: Polled<unknown> }) {
  const aboutCredentials = outage?.code === "NO_CREDENTIALS" || outage?.code === "ACCESS_DENIED";
  return (
    <p class="banner outage stuck" role="alert">
      <strong>
        This page is out of date{answeredAt !== undefined && `: it was last read at ${clock(answeredAt)}`}.
      </strong>{" "}
      {outage?.message} {outage?.code !== "NO_TOKEN" && "The console keeps trying."}
      {aboutCredentials && " If it does not recover once the credentials are mended, start it again."}
    </p>
  );
}

function stuckCount({ findings, deploymentFindings, elsewhere }: Answer<"overview">): number {
  const all = [...findings, ...deploymentFindings, ...elsewhere.flatMap((glance) => glance.findings ?? [])];
  return all.filter(({ level }) => level === "stuck").length;
}

function Sidebar({ current }: { current: string }) {
  const { namespace, status, overview, outOfDate, href } = usePlace();
  const stuck = overview.value ? stuckCount(overview.value) : 0;
  const prefix = outOfDate ? "(out of date) " : stuck > 0 ? `(${stuck}) ` : "";
  const title = `${prefix}${status.deployment} · Taskberth`;
  useLayoutEffect(() => {
    document.title = title;
  }, [title]);

  const switchTo = (chosen: string) => location.assign(href(current, { namespace: chosen }));
  return (
    <aside>
      <a class="brand" href={href("")}>
        <img src="icon.svg" alt="" width="26" height="26" />
        Taskberth
      </a>
      <nav aria-label="Pages">
        {[...PAGES].map(
          ([name, { label }]) =>
            label && (
              <a key={name} href={href(name)} aria-current={name === current ? "page" : undefined}>
                {label}
                {name === "" && stuck > 0 && (
                  <span class="count" title="stuck, in all namespaces">
                    {stuck}
                  </span>
                )}
              </a>
            ),
        )}
      </nav>
      <footer>
        <dl>
          <dt>Deployment</dt>
          <dd>{status.deployment}</dd>
        </dl>
        <div>
          <label for="namespace">Namespace</label>
          <select id="namespace" value={namespace} onChange={(event) => switchTo(event.currentTarget.value)}>
            {[...new Set([...status.namespaces, status.home, namespace])].sort().map((each) => (
              <option key={each} value={each}>
                {each}
              </option>
            ))}
          </select>
        </div>
        <span class={`live ${outOfDate ? "stuck" : (status.trouble?.level ?? "busy")}`}>
          {outOfDate ? "Out of date" : `Updated ${clock(oldestAnswerAt())}`}
        </span>
        <span class="zone">Times are in {browserZone()}</span>
      </footer>
    </aside>
  );
}
