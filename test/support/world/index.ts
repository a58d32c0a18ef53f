export type { Call, Fault } from "./call.ts";
export { plain } from "./table.ts";
export { milliseconds, type Run, simulate, World, type WorldOptions, type WorldWorker } from "./world.ts";
