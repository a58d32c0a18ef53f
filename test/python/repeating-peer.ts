// A Node producer for the Python tests. Usage: repeating-peer.ts ENDPOINT QUEUE ID
// It submits a large input with every kind of value, which the test then repeats from Python.
import { Client } from "../../sdk/index.ts";

const [endpoint, queue = "", id] = process.argv.slice(2);
const input = {
  image: new Uint8Array(300_000).fill(10),
  numbers: [2, 0, 0.1, -1e21, 2 ** 53],
  others: [true, false, null, "é \ud800", {}, []],
  keys: { "\uffff": 1, "😀": 2, 9: 3, 10: 4 },
};
const client = new Client({ endpoint });
await client.submit({ id, queue, activity: "keep", input });
await client.close();
