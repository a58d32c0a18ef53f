// A local runtime for the Python tests. It takes its configuration as JSON, prints its endpoint, and stops when its
// standard input closes.
import { once } from "node:events";
import { startLocal } from "../../infra/local/index.ts";

const local = await startLocal({ config: JSON.parse(process.argv[2] ?? "{}") });
console.log(local.endpoint);
await once(process.stdin.resume(), "end");
await local.stop();
