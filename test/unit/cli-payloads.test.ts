import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { jsonOf, withDecodedBytes } from "../../cli/payloads/notation.ts";
import { indented, textAt } from "../../cli/payloads/tokens.ts";
import { withBytesAt } from "../../shared/protocol/packing.ts";
import { WrittenJson } from "../../shared/protocol/written-payload.ts";

describe("JSON text", () => {
  it("is indented as JSON.stringify indents it", () => {
    const property = fc.property(fc.jsonValue({ stringUnit: "binary" }), (value) => {
      expect(indented(JSON.stringify(value))).toBe(JSON.stringify(value, null, 2));
    });
    fc.assert(property, { seed: 1 });
  });

  it("gives the text of a member as it was written", () => {
    const json = '{"a":{"input":0},"input":{"9":[2.0,{}],"1":"}"},"cleanup":{"input":1.50}}';
    expect(textAt(json, ["input"])).toBe('{"9":[2.0,{}],"1":"}"}');
    expect(textAt(json, ["cleanup", "input"])).toBe("1.50");
    expect(textAt(json, ["absent"])).toBeUndefined();
  });
});

describe("bytes in JSON", () => {
  it("are told from a user's own key, however that is spelt", () => {
    const blobs = [{ path: ["a", 1], bytes: Uint8Array.of(1, 2) }];
    expect(jsonOf(new WrittenJson('{"a": [null, null], "$bytes": 2.0}', blobs))).toBe(
      '{"a": [null, {"$bytes":"AQI="}], "$$bytes": 2.0}',
    );
    expect(jsonOf(new WrittenJson('{"\\u0024bytes":"AQI="}'))).toBe('{"$$bytes":"AQI="}');
  });

  it("read back as what was printed", () => {
    const keys = fc.constantFrom("$bytes", "$$bytes", "bytes", "9", "a");
    const property = fc.property(fc.dictionary(keys, fc.jsonValue()), keys, fc.uint8Array(), (value, key, bytes) => {
      const text = JSON.stringify([value, { [key]: null }]);
      const read = withDecodedBytes(jsonOf(new WrittenJson(text, [{ path: [1, key], bytes }])));
      expect(read.text).toBe(text);
      const [{ path, bytes: decoded }] = read.blobs;
      expect(withBytesAt(JSON.parse(read.text), path, [...decoded])[1]).toEqual({ [key]: [...bytes] });
    });
    fc.assert(property, { seed: 1 });
  });

  it.each(['{"$bytes":"!"}', '{"$bytes":"AAAAA"}', '{"$bytes":1}', '{"$bytes":"","b":1}', '{"b":1,"$bytes":""}'])(
    "are refused as %s",
    (json) => expect(() => withDecodedBytes(`{"a":${json}}`)).toThrow(/value\.a must be \{"\$bytes":"BASE64"\}/),
  );
});
