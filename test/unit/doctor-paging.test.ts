import { afterEach, beforeEach, expect, test } from "vitest";
import { checkBus, checkTopic } from "../../cli/doctor/paging.ts";
import { startPagingServer } from "../deploy/paging-server.ts";

let server: Awaited<ReturnType<typeof startPagingServer>>;

beforeEach(async () => {
  server = await startPagingServer();
});
afterEach(() => server.stop());

test("an enabled rule whose topic has a subscriber passes", async () => {
  expect(await checkBus(server.examined)).toBe("taskberth-events");
  expect(await checkTopic(server.examined)).toBe(`1 on ${server.state.topicArn}`);
});

test.each([
  [{ errors: { "events:DescribeRule": "ResourceNotFoundException" } }, /taskberth-paging on the bus .* does not exist/],
  [{ ruleState: "DISABLED" }, /is disabled/],
  [{ topicArn: undefined }, /targets no topic/],
  [{ errors: { "events:DescribeRule": "AccessDeniedException" } }, /events:DescribeRule on .* denied.*grantOperate/],
])("the bus fails with %j", async (state, message) => {
  Object.assign(server.state, state);
  await expect(checkBus(server.examined)).rejects.toThrow(message);
});

test.each([
  [{ errors: { "sns:GetTopicAttributes": "NotFound" } }, /:alarms does not exist/],
  [{ errors: { "sns:GetTopicAttributes": "AuthorizationError" } }, /sns:GetTopicAttributes on .* denied.*grantOperate/],
  [{ topic: { SubscriptionsConfirmed: "1", KmsMasterKeyId: "alias/aws/sns" } }, /Alarms cannot publish/],
])("the topic fails with %j", async (state, message) => {
  Object.assign(server.state, state);
  await expect(checkTopic(server.examined)).rejects.toThrow(message);
});

test.each([
  [{ topic: { SubscriptionsConfirmed: "0", SubscriptionsPending: "0" } }, "warning", /nobody subscribes/],
  [{ topic: { SubscriptionsConfirmed: "0", SubscriptionsPending: "1" } }, "warning", /follow the link/],
  [{ topicArn: "arn:aws:sns:us-east-1:210987654321:pager" }, "skipped", /another account/],
])("the topic with %j is %s", async (state, status, detail) => {
  Object.assign(server.state, state);
  expect(await checkTopic(server.examined)).toEqual({ status, detail: expect.stringMatching(detail) });
});
