import { once } from "node:events";
import { createServer, request } from "node:http";
import { buffer } from "node:stream/consumers";
import type { startMoto } from "./moto.ts";
import { allows, arn, resolved, type Statement } from "./template.ts";

type Moto = Awaited<ReturnType<typeof startMoto>>;

/** The statements of a deployed stack's roles, by their names. moto's own IAM cannot give them back. */
async function readPolicies(moto: Moto, StackName: string): Promise<[string, Statement[]][]> {
  const template = resolved((await moto.aws("cloudformation", "get_template", { StackName })).TemplateBody);
  return template.all("IAM::Role").map(({ id, RoleName }) => [RoleName, template.policyOf(id)]);
}

/** What IAM would be asked about an Invoke or a call to SQS. Any other call is named so that no policy allows it. */
function needOf({ url, headers }, body: Buffer): [action: string, resource: string] {
  const invoked = /\/functions\/([^/]+)\/invocations$/.exec(url)?.[1];
  if (invoked) return ["lambda:InvokeFunction", arn("lambda", `function:${decodeURIComponent(invoked)}`)];
  const operation = /^AmazonSQS\.(\w+?)(Batch)?$/.exec(headers["x-amz-target"] ?? "")?.[1];
  if (!operation) return ["unknown", url];
  const { QueueUrl, QueueName = QueueUrl.split("/").at(-1) } = JSON.parse(body.toString());
  return [`sqs:${operation}`, arn("sqs", QueueName)];
}

/** moto enforces no IAM, so this stands before it. A caller gives the name of its role as its access key id. */
export async function startIamGateway(moto: Moto, stacks: string[]) {
  const policies = new Map((await Promise.all(stacks.map((stack) => readPolicies(moto, stack)))).flat());
  /** Each message that SQS has given out, and to whom. */
  const received: { role: string; queue: string; body: string }[] = [];
  const server = createServer(async (incoming, response) => {
    const body = await buffer(incoming);
    const role = /Credential=([^/]+)/.exec(incoming.headers.authorization)[1];
    const [action, resource] = needOf(incoming, body);
    if (!allows(policies.get(role), action, resource)) {
      const error = { __type: "AccessDeniedException", message: `${role} may not perform ${action} on ${resource}` };
      return response.writeHead(403, { "x-amzn-errortype": error.__type }).end(JSON.stringify(error));
    }
    const { method, url, headers } = incoming;
    const forwarded = request(moto.endpoint + url, { method, headers, agent: false }, async (answer) => {
      const text = await buffer(answer).catch(() => undefined);
      if (!text) return response.destroy();
      const { Messages = [] } =
        action === "sqs:ReceiveMessage" && answer.statusCode === 200 ? JSON.parse(text.toString()) : {};
      for (const { Body } of Messages) received.push({ role, queue: resource.split(":").at(-1), body: Body });
      response.writeHead(answer.statusCode, answer.headers).end(text);
    });
    forwarded.on("error", () => response.destroy()).end(body);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    endpoint: `http://127.0.0.1:${server.address().port}`,
    received,
    stop: () => server.close().closeAllConnections(),
  };
}
