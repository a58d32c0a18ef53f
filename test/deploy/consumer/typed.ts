import { Stack } from "aws-cdk-lib";
import { Client } from "taskberth";
import { Taskberth } from "taskberth/cdk";
import { startLocal } from "taskberth/local";
import { runActivity } from "taskberth/testing";

const activities = { double: async (number: number) => 2 * number };

export async function main(): Promise<number> {
  const { endpoint } = await startLocal({ config: { workerLease: "5s" } });
  const client = new Client<typeof activities>({ endpoint });
  const task = await client.submit({ queue: "maths", activity: "double", input: 21 });
  await runActivity(activities.double, 21);

  // Types that had fallen back to `any` would let these through.
  // @ts-expect-error
  await client.submit({ queue: "maths", activity: "treble", input: 21 });
  // @ts-expect-error
  await startLocal({ port: "any" });
  // @ts-expect-error
  await runActivity(activities.double, "21");
  // @ts-expect-error
  new Taskberth(new Stack(), "Tasks", { config: { queues: [{ name: "maths", policy: "lenient" }] } });

  return task.result();
}
