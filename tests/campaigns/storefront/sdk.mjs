// Makes the call of the SDK that stdin describes, and prints what it returned or threw.
import assert from "node:assert";
import { json } from "node:stream/consumers";
import { TopsortClient } from "@topsort/sdk";

const { host, apiKey, method, body } = await json(process.stdin);
assert.equal(new URL(host).hostname, "127.0.0.1"); // the SDK's default host is Topsort's own
try {
  console.log(JSON.stringify({ returned: await new TopsortClient({ host, apiKey })[method](body) }));
} catch (threw) {
  console.log(JSON.stringify({ threw }));
}
