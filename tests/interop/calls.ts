// Calls through a client generated from /openapi.json. Arguments: the server's URL and an API key.
import assert from "node:assert/strict";
import createClient from "openapi-fetch";
import type { paths } from "./opserve.js";

const [baseUrl, key] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${key}` } });
const largeId = 2n ** 53n + 1n;

const created = await client.POST("/v1/sessions", { body: { ttl_seconds: 600 } });
assert.ok(created.data);
const { session } = created.data;

const path = { session, name: "maps/vocab" };
const stored = await client.PUT("/v1/sessions/{session}/blobs/{name}", {
  params: { path },
  body: { key_dtype: "int64", value_dtype: "int64", keys: [7, `${largeId}`], values: [1, `${largeId + 2n}`] },
});
assert.equal(stored.data?.size, 2);

const found = await client.POST("/v1/ops/MapLookup", {
  params: { query: { session, int64: "string" } },
  body: {
    inputs: { map: { blob: path.name }, keys: { dtype: "int64", data: [`${largeId}`, `${largeId - 1n}`] } },
    args: { default: 0 },
  },
});
assert.ok(found.data && "data" in found.data.outputs.values);
assert.deepEqual(found.data.outputs.values.data.map(BigInt), [largeId + 2n, 0n]);
assert.equal(found.data.versions?.[path.name], stored.data?.version);

const piped = await client.POST("/v1/pipelines/run", {
  body: {
    pipeline: {
      inputs: ["ids"],
      steps: [{ op: "MergeIdLists", inputs: { values_0: "ids" }, outputs: { merged_values: "merged" } }],
      outputs: ["merged"],
    },
    inputs: { ids: { rows: [[5, 1, 5], [9]] } },
  },
});
assert.deepEqual(piped.data?.outputs.merged, { dtype: "int64", shape: [3], data: [1, 5, 9] });

const inferred = await client.POST("/v2/models/{model}/infer", {
  params: { path: { model: "Not" } },
  body: { inputs: [{ name: "x", datatype: "BOOL", shape: [1], data: [true] }] },
});
assert.ok(typeof inferred.data === "object");
assert.deepEqual(inferred.data.outputs[0].data, [false]);

const refused = await client.POST("/v1/ops/Cast", { body: { inputs: { x: [300] }, args: { to: "int8" } } });
assert.equal(refused.error?.status, 422);
assert.match(refused.error.detail, /300/);

const keyless = await createClient<paths>({ baseUrl }).GET("/v1/sessions");
assert.equal(keyless.error?.code, "unauthorized");

const deleted = await client.DELETE("/v1/sessions/{session}", { params: { path: { session } } });
assert.equal(deleted.response.status, 204);

// Never called: each of these mistakes must fail to compile.
export async function mistakes() {
  // @ts-expect-error: an unknown input
  await client.POST("/v1/ops/Not", { body: { inputs: { z: true } } });
  // @ts-expect-error: an unknown dtype
  await client.POST("/v1/ops/Cast", { body: { inputs: { x: 1 }, args: { to: "int128" } } });
  // @ts-expect-error: an unknown output
  return found.data?.outputs.value;
}
