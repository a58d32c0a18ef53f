// The AWS SDK is CommonJS, and requires Node's own modules. In an ES module bundle, esbuild leaves that to a stand-in
// for `require`, which throws unless there is a global one. Anywhere else, this module does nothing.
import { createRequire } from "node:module";

if (typeof require === "function") {
  try {
    require("node:os");
  } catch {
    globalThis.require = createRequire(import.meta.url);
  }
}
