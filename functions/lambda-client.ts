// Importing the package itself on demand would bundle every one of its commands.
export { LambdaClient } from "@aws-sdk/client-lambda";
