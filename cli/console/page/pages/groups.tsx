import type { GroupDescription } from "../../../../shared/protocol/groups.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import type { Finding } from "../../../explain/finding.ts";
import { groupLimits } from "../../../output/words.ts";
import { ChangeButton } from "../buttons.tsx";
import { GoTo } from "../filters.tsx";
import { amount, briefSpan } from "../format.ts";
import { Badge, Facts, FindingCard, Heading, NamedLink, Panel, TaskLink, Unanswered } from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";
import type { Answer } from "../server.ts";
import { type Column, Table } from "../table.tsx";
import { GroupLimitButton } from "./limits.tsx";
import { TASK_COLUMNS, taskActions } from "./task-parts.tsx";

const HOLDERS_NAMED = 3;

type Holder = Answer<"group">["holders"][number];

function limitsOf(group: GroupDescription): string {
  return `${groupLimits(group) || "none while it is idle"}${group.overridden ? " (overridden)" : ""}`;
}

const waitingIn = ({ waiting, estimated }: GroupDescription) => `${estimated ? "≈ " : ""}${amount(waiting)}`;

/** Without a finding of its own, a group may have one from the overview, which looks into the longest waits. */
function GroupState({ group: { key, paused, waiting, permits }, own }: { group: GroupDescription; own?: Finding }) {
  const { overview } = usePlace();
  const finding = own ?? overview.value?.findings.find(({ group }) => group === key);
  if (paused) return <Badge tone="held">paused</Badge>;
  if (waiting === 0) return permits > 0 ? <Badge tone="fine">active</Badge> : <Badge tone="plain">idle</Badge>;
  return <Badge tone={finding?.level ?? "held"}>{finding?.reason ?? "tasks wait"}</Badge>;
}

function Holders({ holders, permits }: GroupDescription) {
  const named = [...new Set(holders)].slice(0, HOLDERS_NAMED);
  return (
    <span class="tags">
      {named.map((id) => (
        <TaskLink key={id} id={id} />
      ))}
      {permits > HOLDERS_NAMED && <span class="muted">and {amount(permits - named.length)} more</span>}
    </span>
  );
}

const COLUMNS: Column<GroupDescription>[] = [
  { name: "Group", kind: "name", sortBy: ({ key }) => key, cell: ({ key }) => <NamedLink page="group" name={key} /> },
  { name: "State", cell: (group) => <GroupState group={group} /> },
  { name: "Waiting", kind: "figure", sortBy: ({ waiting }) => waiting, cell: waitingIn },
  {
    name: "Oldest",
    kind: "figure",
    sortBy: ({ oldestWaitMs }) => oldestWaitMs,
    cell: ({ waiting, oldestWaitMs }) => waiting > 0 && briefSpan(oldestWaitMs),
  },
  { name: "Running", kind: "figure", sortBy: ({ running }) => running, cell: ({ running }) => running },
  { name: "Limits", kind: "name", cell: limitsOf },
  { name: "Permits held by", kind: "name", cell: (group) => group.permits > 0 && Holders(group) },
];

const actions = (group: GroupDescription) => (
  <>
    <GroupLimitButton group={group} />
    {pauseOrResume(group)}
  </>
);

function pauseOrResume({ key: name, paused }: GroupDescription) {
  if (paused) return <ChangeButton label="Resume" name="groups.resume" args={{ name }} />;
  const question = `Pause the group ${quote(name)}? Running tasks go on, and new ones wait.`;
  return <ChangeButton label="Pause" name="groups.pause" args={{ name }} question={question} />;
}

export function GroupsPage() {
  const { namespace, parameters, href } = usePlace();
  const polled = usePoll("groups", { namespace, most: parameters.most });
  const { groups, more } = polled.value ?? {};
  return (
    <>
      <Heading title="Groups">
        <GoTo page="group" parameter="name" label="Group key" />
      </Heading>
      {groups ? (
        <Panel>
          <Table
            rows={groups}
            keyOf={({ key }) => key}
            columns={COLUMNS}
            actions={actions}
            empty="No task waits for its group, and no group is paused or overridden. Open any other group by its key."
          />
          {more && (
            <p class="pager">
              <span class="muted">There are more groups. These are the first, by key.</span>
              <a href={href("groups", more)}>Read more groups</a>
            </p>
          )}
        </Panel>
      ) : (
        <Unanswered polled={polled} />
      )}
    </>
  );
}

export function GroupPage() {
  const { namespace, parameters, href } = usePlace();
  const { name = "" } = parameters;
  const polled = usePoll("group", { namespace, name });
  return (
    <>
      <Heading title={name || "Group"}>
        <a href={href("tasks", { group: name, state: "parked" })}>Parked tasks of this group</a>
        {polled.value && actions(polled.value.group)}
      </Heading>
      {polled.value ? <Body {...polled.value} /> : <Unanswered polled={polled} />}
    </>
  );
}

/** A holder that was not read, or is past its retention, has only its id. */
const HOLDER_COLUMNS: Column<Holder>[] = [
  { name: "Task", kind: "name", cell: ({ id }) => <TaskLink id={id} /> },
  ...TASK_COLUMNS.slice(1).map(({ name, kind, cell }) => ({
    name,
    kind,
    cell: ({ task }: Holder) => task && cell(task),
  })),
];

function Body({ group, finding, holders }: Answer<"group">) {
  const facts = {
    State: <GroupState group={group} own={finding} />,
    Limits: limitsOf(group),
    Waiting: waitingIn(group),
    Running: amount(group.running),
    "Permits taken": amount(group.permits),
    Turn: group.turn === null ? undefined : <TaskLink id={group.turn} />,
  };
  return (
    <>
      {finding && <FindingCard finding={finding} />}
      <Facts facts={facts} />
      <Panel title="Holders of its permits">
        <Table
          rows={holders}
          keyOf={({ id }) => id}
          columns={HOLDER_COLUMNS}
          actions={({ task }) => task && taskActions(task)}
          empty="No task holds a permit."
        />
      </Panel>
    </>
  );
}
