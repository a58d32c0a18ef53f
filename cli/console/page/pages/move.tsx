import { quote } from "../../../../shared/protocol/text.ts";
import { ChangeButton } from "../buttons.tsx";
import type { Input } from "../question.tsx";
import type { Answer } from "../server.ts";

const asJson = (value: object | undefined) => (value ? JSON.stringify(value) : "");

/** Moves the task that a job has reached, while that waits. */
export function MoveButton({ latest }: Answer<"task">) {
  const { id, run, state, queue, options } = latest;
  if (state !== "parked" && state !== "delayed" && state !== "suspended") return null;
  const shown = {
    queue,
    node: options.node ?? "",
    requires: asJson(options.requires),
    needs: asJson(options.needs),
    priority: String(options.priority ?? ""),
  };
  const inputs: Input[] = [
    { name: "queue", label: "Queue", kind: "text", initial: shown.queue },
    { name: "node", label: "Node", kind: "text", initial: shown.node },
    { name: "requires", label: 'Labels required, such as {"build":"v2"}', kind: "text", initial: shown.requires },
    { name: "needs", label: 'Resources needed, such as {"gpu":1}', kind: "text", initial: shown.needs },
    { name: "priority", label: "Priority, from 1 (first) to 5", kind: "number", initial: shown.priority },
  ];
  return (
    <ChangeButton
      label="Move"
      name="tasks.move"
      args={{ id, run, shown, ...shown }}
      question={`Move ${quote(id)}? It keeps its id, attempts and age. Empty a field to clear it.`}
      inputs={inputs}
    />
  );
}
