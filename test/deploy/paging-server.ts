import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { vi } from "vitest";
import { Connection } from "../../sdk/connection/connection.ts";
import { CREDENTIALS, REGION } from "./programs.ts";

const arn = (service: string, resource: string) => `arn:aws:${service}:${REGION}:123456789012:${resource}`;

/** EventBridge's and SNS's reads on loopback, for the faults and denials that moto cannot be made to show. */
export async function startPagingServer() {
  const state = {
    ruleState: "ENABLED",
    topicArn: arn("sns", "alarms"),
    topic: { SubscriptionsConfirmed: "1", SubscriptionsPending: "0" },
    /** AWS's error codes, by IAM action. */
    errors: {},
  };
  /** What IAM would have been asked. */
  const asked: { action: string; resource: string }[] = [];

  function eventBridge(operation: string, { Name, Rule = Name, EventBusName }) {
    const [action, resource] = [`events:${operation}`, arn("events", `rule/${EventBusName}/${Rule}`)];
    asked.push({ action, resource });
    if (state.errors[action]) return [400, JSON.stringify({ __type: state.errors[action] })];
    const Targets = state.topicArn ? [{ Id: "0", Arn: state.topicArn }] : [];
    return [
      200,
      JSON.stringify(operation === "DescribeRule" ? { Arn: resource, State: state.ruleState } : { Targets }),
    ];
  }

  function sns(form: URLSearchParams) {
    const action = `sns:${form.get("Action")}`;
    asked.push({ action, resource: form.get("TopicArn") });
    const code = state.errors[action];
    if (code) return [400, `<ErrorResponse><Error><Code>${code}</Code></Error></ErrorResponse>`];
    const entries = Object.entries(state.topic).map(
      ([key, value]) => `<entry><key>${key}</key><value>${value}</value></entry>`,
    );
    const result = `<GetTopicAttributesResult><Attributes>${entries.join("")}</Attributes></GetTopicAttributesResult>`;
    return [200, `<GetTopicAttributesResponse>${result}</GetTopicAttributesResponse>`];
  }

  const server = createServer(async (request, response) => {
    const [target, sent] = [request.headers["x-amz-target"], await text(request)];
    const [status, body] = target
      ? eventBridge(target.split(".")[1], JSON.parse(sent))
      : sns(new URLSearchParams(sent));
    response.writeHead(status).end(body);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  for (const name of ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_SNS", "AWS_ENDPOINT_URL_EVENTBRIDGE"]) {
    vi.stubEnv(name, `http://127.0.0.1:${server.address().port}`);
  }
  const connection = new Connection({ deployment: "taskberth", region: REGION, credentials: CREDENTIALS });
  return {
    state,
    asked,
    examined: { connection, once: { attempts: 1 } },
    stop() {
      connection.close();
      server.close();
      vi.unstubAllEnvs();
    },
  };
}
