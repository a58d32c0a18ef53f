// Writes schema/, and the generated pages of the reference. Tests check that what is there is current.
import { writeFileSync } from "node:fs";
import { configJsonSchema } from "../cli/config/schema.ts";
import { protocolJsonSchema } from "./protocol-schema.ts";
import { generatedPages } from "./reference/index.ts";

const schemas = { config: configJsonSchema(), protocol: protocolJsonSchema() };
for (const [subject, schema] of Object.entries(schemas)) {
  const file = new URL(`../schema/taskberth.${subject}.schema.json`, import.meta.url);
  writeFileSync(file, JSON.stringify(schema, null, 2));
}
for (const [path, text] of Object.entries(generatedPages()))
  writeFileSync(new URL(`../${path}`, import.meta.url), text);
