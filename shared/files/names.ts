/** The configuration that the command line and the CDK app read from the current folder, unless told of another. */
export const DEFAULT_CONFIG_FILE = "taskberth.config.json";
