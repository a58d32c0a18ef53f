import { takeIn } from "../shared/operations/intake.ts";
import { defineFunction } from "./handler.ts";
import { consume } from "./records.ts";

export const createHandler = defineFunction("intake", (ctx, event) =>
  consume(ctx, "intake", event, ({ messageId, body }) => takeIn(ctx, { id: messageId, body })),
);
