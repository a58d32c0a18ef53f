import type { Context, Outcome } from "../worker/context.ts";
import type { Delivered } from "./delivered.ts";

/** Runs one task. Declared as a method, so that a handler may name a narrower type for its input. */
export type Handler = { handle(input: unknown, ctx: Context): unknown }["handle"];

/** Handlers by activity name. Give `Client` the type of yours to have names, inputs and results checked. */
export type Activities = Record<string, Handler>;

/** Like `Activities`, but an interface satisfies it too. */
export type HandlersOf<A> = { [Name in keyof A]: Handler };

/** It leaves the result alone, so that handlers can name their own type in `Context<typeof activities>`. */
export type InputOf<H> = H extends (input: infer Input, ctx: never) => void ? Input : never;

/** What a handler's task ends with, as JSON delivers it. After a `continueWith` or a `fork`, other handlers decide. */
export type ResultOf<H> = H extends (...args: never[]) => infer Returned ? Final<Awaited<Returned>> : never;

type Final<Returned> = Returned extends Outcome
  ? Returned extends { type: "continued" | "forked" }
    ? unknown
    : never
  : Delivered<Returned>;

/** An activity's name with its input, which may be left out where the handler can do without. */
export type ActivityInput<A> = {
  [Name in keyof A & string]: { activity: Name } & (undefined extends InputOf<A[Name]>
    ? { input?: InputOf<A[Name]> }
    : { input: InputOf<A[Name]> });
}[keyof A & string];
