import { isDeepStrictEqual } from "node:util";
import { PYTHON, REGION, run } from "./programs.ts";

/** cfn-lint carries AWS's own schema of each resource type, which lists what cannot be changed in place. */
const CREATE_ONLY = `
import json, sys
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER as schemas
def create_only(kind):
    schema = schemas.get_resource_schema("${REGION}", kind).schema
    return schema.get("createOnlyProperties", []) + schema.get("conditionalCreateOnlyProperties", [])
print(json.dumps({kind: create_only(kind) for kind in sys.argv[1:]}))`;

/** Follows a pointer such as `/properties/Name`. At a `*` it stops, and gives the whole list. */
function propertyAt({ Properties }, pointer: string) {
  const steps = pointer.split("/*")[0].split("/").slice(2);
  return steps.reduce((value, step) => value?.[step], Properties);
}

/** What CloudFormation would delete or replace on its way from one template to another, each as its type and cause. */
export async function replacements(before, after): Promise<string[]> {
  const types = new Set(Object.values(before.Resources).map(({ Type }) => Type));
  const ownTypes = [...types].filter((type) => type.startsWith("AWS::"));
  const createOnly = JSON.parse(await run(PYTHON, ["-c", CREATE_ONLY, ...ownTypes]));
  return Object.entries(before.Resources).flatMap(([id, old]) => {
    const now = after.Resources[id];
    if (now?.Type !== old.Type) return `${old.Type} removed`;
    return (createOnly[old.Type] ?? [])
      .filter((pointer) => !isDeepStrictEqual(propertyAt(old, pointer), propertyAt(now, pointer)))
      .map((pointer) => `${old.Type} ${pointer}`);
  });
}
