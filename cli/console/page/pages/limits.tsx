import type { GroupDescription } from "../../../../shared/protocol/groups.ts";
import type { QueueDescription, RateLimit } from "../../../../shared/protocol/queues.ts";
import { quote } from "../../../../shared/protocol/text.ts";
import { ChangeButton } from "../buttons.tsx";
import type { Input } from "../question.tsx";

const rateInputs = (limit: RateLimit | null): Input[] => [
  { name: "rate", label: "Starts a second", kind: "number", initial: limit?.perSecond.toString() },
  { name: "burst", label: "Burst (default: 1)", kind: "number", initial: limit?.burst.toString() },
];

export function QueueLimitButton({ name, rateLimit }: Pick<QueueDescription, "name" | "rateLimit">) {
  return (
    <ChangeButton
      label="Limit"
      name="queues.limit"
      args={{ name, rate: "", burst: "" }}
      question={`Override the rate limit of the queue ${quote(name)}? Leave both fields empty to go back to the configuration's limit.`}
      inputs={rateInputs(rateLimit)}
    />
  );
}

/** An override replaces both limits, so the question begins with both as they are. */
export function GroupLimitButton({ group: { key: name, concurrency, rateLimit } }: { group: GroupDescription }) {
  return (
    <ChangeButton
      label="Limit"
      name="groups.limit"
      args={{ name, concurrency: "", rate: "", burst: "" }}
      question={`Override the limits of the group ${quote(name)}? Leave every field empty to go back to those that its tasks are submitted with.`}
      inputs={[
        { name: "concurrency", label: "Tasks at once", kind: "number", initial: concurrency?.toString() },
        ...rateInputs(rateLimit),
      ]}
    />
  );
}
