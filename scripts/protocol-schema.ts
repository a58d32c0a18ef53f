// Builds the JSON Schema of the producer and worker protocols from the schemas in shared/protocol.
import * as z from "zod";
import { DURATION_PATTERN } from "../cli/config/schema.ts";
import { errorData, instant } from "../shared/protocol/answers.ts";
import { producerApi, workerApi } from "../shared/protocol/api.ts";
import { name, taskId, time } from "../shared/protocol/fields.ts";
import { groupOptions } from "../shared/protocol/groups.ts";
import { childOutcome, continuation } from "../shared/protocol/jobs.ts";
import { LIMITS } from "../shared/protocol/limits.ts";
import { tags } from "../shared/protocol/metadata.ts";
import { type Api, answer, envelope } from "../shared/protocol/operation.ts";
import { packedPayload } from "../shared/protocol/packing.ts";
import { replyMessage } from "../shared/protocol/replies.ts";
import { labels, requires, resources } from "../shared/protocol/requirements.ts";
import { describedOptions } from "../shared/protocol/task-description.ts";
import { submission, taskState } from "../shared/protocol/tasks.ts";
import { WIRE_VERSION } from "../shared/protocol/versions.ts";
import { assignment, heartbeat, inboxMessage, report, runOutcome, token } from "../shared/protocol/workers.ts";

type JsonSchema = z.core.JSONSchema.JSONSchema;
type Definition = [id: string, schema: z.ZodType, description: string];

const NAME_RULES = "with no control characters, and no white space at its ends";

const PARTS: Definition[] = [
  ["answer", answer, "What an invoke returns. The `value` is `<role>.<op>.value`."],
  ["error", errorData, "Later releases may add codes. `retryable` says whether the same request could succeed."],
  ["inboxMessage", inboxMessage, "The body of a message in a worker's inbox. Later releases may add types."],
  ...inboxMessage.options.map((option) => variant("inboxMessage", option)),
  ["replyMessage", replyMessage, "The body of a message in a client's reply queue."],
  ["assignment", assignment, "One hand-over of a task. Its times are milliseconds on the control plane's clock."],
  ["heartbeat", heartbeat, "What a worker holds, and how it is."],
  ["outcome", runOutcome, "How a run ended. A bad one fails its own task, and not its report."],
  ...runOutcome.options.map((option) => variant("outcome", option)),
  [
    "continuation",
    continuation,
    "A continuation, child or join. It inherits the options that it omits; null clears one.",
  ],
  [
    "packedPayload",
    packedPayload,
    'What any payload may be, in a request with `"payloads": "packed"` and in its answer.',
  ],
  ["childOutcome", childOutcome, "How one child of a fork ended."],
  ["submission", submission, "One task. A bad one is refused alone, and not with its batch."],
  ["group", groupOptions, "Needs at least one of `concurrency`, `rateLimit` and `ordered`."],
  ["tags", tags, `Up to ${LIMITS.tags} entries.`],
  ["labels", labels, `Up to ${LIMITS.labelBytes} bytes as JSON.`],
  ["requires", requires, "Conditions on labels: equal to a value, one of a list, or within inclusive bounds."],
  ["resources", resources, `Whole units of up to ${LIMITS.resources} resources.`],
  ["describedOptions", describedOptions, "A task's options, with durations in milliseconds."],
  ["taskState", taskState, "A closed set."],
  ["name", name, `Up to ${LIMITS.nameBytes} bytes of UTF-8, ${NAME_RULES}.`],
  ["taskId", taskId, `Up to ${LIMITS.idBytes} bytes of UTF-8, ${NAME_RULES}.`],
  [
    "randomId",
    token,
    "A worker's id, an assignment's token, a probe's nonce, a request's id, a listener's id or a ticket.",
  ],
];

const DURATION: JsonSchema = {
  description: 'Milliseconds, or text with a unit, such as "30s" or "1h30m".',
  anyOf: [
    { type: "number", minimum: 0, maximum: LIMITS.longestWaitMs },
    { type: "string", pattern: DURATION_PATTERN },
  ],
};

const reference = (id: string): JsonSchema => ({ $ref: `#/$defs/${id}` });

/** What Zod cannot work out: the rules that are refinements, and the entries that a request leaves to be checked apart. */
const WRITTEN_OUT = new Map<unknown, JsonSchema>([
  [name, { type: "string", minLength: 1, maxLength: LIMITS.nameBytes }],
  [taskId, { type: "string", minLength: 1, maxLength: LIMITS.idBytes }],
  [time, { type: "string", description: "An ISO 8601 time with a zone." }],
  [instant, { type: "string", format: "date-time" }],
  [producerApi.submit.args.shape.tasks.element, reference("submission")],
  [report.shape.outcomes.unwrap().element.shape.outcome, reference("outcome")],
]);

function variant(union: string, option: z.ZodObject<{ type: z.ZodLiteral<string> }>): Definition {
  const type = option.shape.type.value;
  return [`${union}.${type}`, option, `The \`${union}\` of type \`${type}\`.`];
}

/** A role's request, and the arguments and answer of each of its operations. */
function definitionsOf(role: string, api: Api, functionId: string): Definition[] {
  const operations = Object.entries(api).map(([op, operation]) => {
    if (!operation.value) throw new Error(`The ${role} operation ${op} has no schema for its answer.`);
    // Operations share schemas, and a schema can have only one id.
    const args = operation.args.clone();
    const value = operation.value.clone();
    const request = envelope.extend({ op: z.literal(op), args: args.safeParse({}).success ? args.optional() : args });
    return { op, args, value, request };
  });
  const request = z.union(operations.map((operation) => operation.request));
  return [
    [`${role}Request`, request, `The payload of an invoke of \`<deployment>-${functionId}\`.`],
    ...operations.flatMap(({ op, args, value }): Definition[] => [
      [`${role}.${op}.args`, args, `The \`args\` of \`${op}\`.`],
      [`${role}.${op}.value`, value, `The \`value\` of the answer to \`${op}\`.`],
    ]),
  ];
}

const isDuration = (schema: unknown) => schema instanceof z.ZodPipe && schema.safeParse("1h").data === 3_600_000;

export function protocolJsonSchema(): JsonSchema {
  const definitions = [
    ...definitionsOf("producer", producerApi, "submit"),
    ...definitionsOf("worker", workerApi, "census"),
    ...PARTS,
  ];
  const metadata = z.registry<{ id: string }>();
  for (const [id, schema] of definitions) metadata.add(schema, { id });

  const { $schema, $defs = {} } = z.toJSONSchema(z.union(definitions.map(([, schema]) => schema)), {
    metadata,
    // As inputs, the objects of answers are open, and those of requests are closed.
    io: "input",
    // A time may be a `Date` in the SDK. It is written out above.
    unrepresentable: "any",
    override({ zodSchema, jsonSchema }) {
      const written = isDuration(zodSchema) ? reference("duration") : WRITTEN_OUT.get(zodSchema);
      if (written) {
        for (const keyword of Object.keys(jsonSchema)) delete jsonSchema[keyword];
        Object.assign(jsonSchema, written);
      }
      // Zod gives every integer these bounds, which say nothing of the protocol.
      if (jsonSchema.minimum === Number.MIN_SAFE_INTEGER) delete jsonSchema.minimum;
      if (jsonSchema.maximum === Number.MAX_SAFE_INTEGER) delete jsonSchema.maximum;
    },
  });
  const described = definitions.map(([id, , description]) => [id, { description, ...$defs[id] }]);
  return {
    $schema,
    title: `The Taskberth producer and worker protocols, version ${WIRE_VERSION}`,
    description:
      "Requests refuse unknown keys. Answers and inbox messages may gain some. " +
      "Sizes in bytes, and rules that span several keys, are checked by the control plane alone.",
    anyOf: ["producerRequest", "workerRequest", "answer", "inboxMessage", "replyMessage"].map(reference),
    $defs: { ...Object.fromEntries(described), duration: DURATION },
  };
}
