import { readFileSync } from "node:fs";
import { Ajv2020 } from "ajv/dist/2020.js";

export const shippedSchema = JSON.parse(
  readFileSync(new URL("../../schema/taskberth.protocol.schema.json", import.meta.url), "utf8"),
);

const ajv = new Ajv2020({ allowUnionTypes: true, validateFormats: false }).addSchema(shippedSchema, "protocol");

/** How `value` breaks one definition of the shipped JSON Schema of the protocol. Empty if it does not. */
export function breaches(definition: string, value: unknown): string[] {
  const validate = ajv.getSchema(`protocol#/$defs/${definition}`);
  if (!validate) return [`The schema does not define ${definition}.`];
  if (validate(value)) return [];
  return [`${ajv.errorsText(validate.errors, { dataVar: definition })}: ${JSON.stringify(value)?.slice(0, 500)}`];
}

/** The same for a request, and for its answer if it has had one. */
export function breachesOfCall(role: "producer" | "worker", request, answer?): string[] {
  const operation = `${role}.${request?.op}`;
  // The request's own definition lists every operation, so its errors say less than those of the arguments.
  const ofArgs = breaches(`${operation}.args`, request?.args ?? {});
  return [
    ...(ofArgs.length > 0 ? ofArgs : breaches(`${role}Request`, request)),
    ...(answer ? breaches("answer", answer) : []),
    ...(answer?.ok ? breaches(`${operation}.value`, answer.value) : []),
  ];
}
