import { expect, it } from "vitest";
import { shortOfWrites } from "../bench/throttling.ts";

it.for([
  { share: 0.5, least: 0.2 },
  { share: 0.75, least: 0.4 },
])(
  "with $share of its writes, a load starts $least of its tasks, at no more than twice the requests",
  async ({ share, least }) => {
    const { started, requests, expired } = await shortOfWrites(share);
    expect(started).toBeGreaterThanOrEqual(least);
    expect(requests).toBeLessThanOrEqual(2);
    expect(expired).toBe(0);
  },
);
