import type { TaskDescription } from "../../../shared/protocol/tasks.ts";
import type { Connection } from "../../connection/connection.ts";
import { readDescription } from "../description.ts";
import type { Follower, Reading } from "./follower.ts";

const hasJobEnded = ({ finishedAt, continuedAs }: TaskDescription) => finishedAt !== undefined && !continuedAs;

/** A reason follows from the workers, and a parent's counts from its children. */
const mayChangeUnseen = ({ reason, waitsForChildren }: TaskDescription) =>
  reason !== undefined || waitsForChildren !== undefined;

/** The census describes the workers, and moves with them while the job stands still. */
const fingerprint = (description: TaskDescription) => JSON.stringify({ ...description, census: undefined });

/** Where a job stands, at first and after each change that a read finds. The last description is of its end. */
export async function* watchJob(
  connection: Connection,
  follower: Follower,
  firstId: string,
): AsyncGenerator<TaskDescription> {
  let last: TaskDescription | undefined;
  let reading: Reading | undefined;
  do {
    // Asking from the last task seen spares a walk along the whole chain.
    const args = { id: last?.id ?? firstId, follow: true };
    const latest: TaskDescription = await follower.read(
      (options) => connection.producer("describe", args, options),
      reading,
    );
    reading = {
      hasChanged: !last || fingerprint(latest) !== fingerprint(last),
      mayChangeUnseen: mayChangeUnseen(latest),
    };
    last = latest;
    // The caller gets a copy, since changes to it must not pass for changes of the job.
    if (reading.hasChanged) yield await readDescription(connection, structuredClone(latest), {});
  } while (!hasJobEnded(last));
}
