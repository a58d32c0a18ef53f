import { useState } from "preact/hooks";
import { BulkButton } from "../bulk.tsx";
import { type Field, Filters, GoTo } from "../filters.tsx";
import { Heading, Panel, Unanswered } from "../parts.tsx";
import { usePlace } from "../place.ts";
import { usePoll } from "../polls.ts";
import type { Parameters } from "../route.ts";
import { Table } from "../table.tsx";
import { ExampleSteps } from "./first-steps.tsx";
import { positionOf, TaskPager } from "./task-pager.tsx";
import { STATE_TONES, TASK_COLUMNS, taskActions } from "./task-parts.tsx";

/** The control plane's own order, for the states in which it is not newest first. */
const OWN_ORDERS = new Map([
  ["parked", "backlog order"],
  ["running", "by id"],
]);

function ownOrder({ tag, root, parent, state = "" }: Parameters): string {
  if (tag) return "newest first";
  return root || parent ? "job order" : (OWN_ORDERS.get(state) ?? "newest first");
}

/** The fields for a job appear once a link has led to them. */
const fieldsFor = (filter: Parameters): Field[] => [
  ...(filter.root ? [{ name: "root", label: "Job" }] : []),
  ...(filter.parent ? [{ name: "parent", label: "Parent" }] : []),
  {
    name: "state",
    label: "State",
    choices: [["", "any"], ...Object.keys(STATE_TONES).map((each): [string, string] => [each, each])],
  },
  { name: "queue", label: "Queue" },
  { name: "activity", label: "Activity" },
  { name: "tag", label: "Tag", example: "name=value" },
  { name: "group", label: "Group" },
  { name: "errorCode", label: "Error code" },
  { name: "since", label: "Submitted from", time: true },
  { name: "until", label: "Submitted until", time: true },
  {
    name: "order",
    label: "Order",
    choices: [
      ["", ownOrder(filter)],
      ["oldest", "oldest first"],
    ],
  },
];

export function TasksPage() {
  const { namespace, parameters } = usePlace();
  const { order, trail: _, ...filter } = parameters;
  const polled = usePoll("tasks", { namespace, ...filter, order, ...positionOf(parameters) });
  const [isEdited, setEdited] = useState(false);
  const { state } = filter;
  const empty =
    Object.keys(parameters).length > 0 ? (
      "No task matches."
    ) : (
      <ExampleSteps preface="There are no tasks. To try one:" last="submit" />
    );
  return (
    <>
      <Heading title="Tasks">
        {(!state || state === "failed" || state === "cancelled") && (
          <BulkButton verb="retry" filter={filter} isEdited={isEdited} />
        )}
        {!["completed", "failed", "cancelled"].includes(state ?? "") && (
          <BulkButton verb="cancel" filter={filter} isEdited={isEdited} />
        )}
        <GoTo page="task" parameter="id" label="Task id" />
      </Heading>
      <Filters page="tasks" fields={fieldsFor(filter)} onEdited={setEdited} />
      {polled.value ? (
        <Panel>
          <Table
            rows={polled.value.tasks}
            keyOf={({ id }) => id}
            columns={TASK_COLUMNS}
            actions={taskActions}
            empty={empty}
            pager={<TaskPager page={polled.value} filter={filter} />}
          />
        </Panel>
      ) : (
        <Unanswered polled={polled} />
      )}
    </>
  );
}
