// Overrides of a queue's or a group's limits, as they are typed into the page. With every field empty, the override ends.
import * as z from "zod";
import type { Client } from "../../sdk/index.ts";
import { quote } from "../../shared/protocol/text.ts";
import { badUsage } from "../output/failure.ts";
import { groupLimits } from "../output/words.ts";

export const typedNumber = z
  .string()
  .trim()
  .regex(/^(\d*\.?\d+)?$/, "must be a number, such as 5, or be left empty")
  .transform((text) => (text === "" ? undefined : Number(text)));

export const rateFields = { rate: typedNumber, burst: typedNumber };

interface Typed {
  name: string;
  concurrency?: number;
  rate?: number;
  burst?: number;
}

function rateLimitOf({ rate, burst }: Typed) {
  if (rate !== undefined) return { perSecond: rate, burst };
  if (burst !== undefined) throw badUsage("A burst goes with a rate. Give a rate too, or leave both empty.");
  return undefined;
}

export async function limitQueue(client: Client, namespace: string, typed: Typed): Promise<string> {
  const { name } = typed;
  await client.queues.setRateLimit(name, rateLimitOf(typed) ?? null, { namespace });
  const { rateLimit } = await client.queues.describe(name, { namespace });
  if (!rateLimit) return `The queue ${quote(name)} has no rate limit.`;
  const source = rateLimit.source === "override" ? "by an override" : "from the configuration";
  return `The queue ${quote(name)} is limited to ${groupLimits({ rateLimit })}, ${source}.`;
}

export async function limitGroup(client: Client, namespace: string, typed: Typed): Promise<string> {
  const { name, concurrency } = typed;
  const rateLimit = rateLimitOf(typed);
  const isCleared = concurrency === undefined && rateLimit === undefined;
  await client.groups.setLimits(name, isCleared ? null : { concurrency, rateLimit }, { namespace });
  if (isCleared) return `The group ${quote(name)} has the limits that its tasks are submitted with.`;
  const group = await client.groups.describe(name, { namespace });
  return `The group ${quote(name)} is limited to ${groupLimits(group)}, by an override.`;
}
