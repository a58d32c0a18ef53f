// What the heartbeat thread loads on first use. Naming the parts lets the build leave the rest of the AWS SDK out.
export { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
export { requestHandler } from "../connection/request-handler.js";
