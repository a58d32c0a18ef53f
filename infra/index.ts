export type { TaskberthConfig } from "../shared/protocol/config.ts";
export type { AlarmSetting, AlarmSettings } from "./cdk/alarm-settings.ts";
export type { FleetOptions } from "./cdk/fleet.ts";
export type { GrantOptions, ImportOptions, TaskberthGrants } from "./cdk/grants.ts";
export type { TaskberthProps } from "./cdk/props.ts";
export { Taskberth } from "./cdk/taskberth.ts";
