export type { TaskberthConfig } from "../shared/protocol/config.ts";
export type { TaskberthProps } from "./cdk/props.ts";
export { Taskberth } from "./cdk/taskberth.ts";
