import type { Path } from "./json.ts";

/** Some bytes of a payload, and where in it they belong. */
export interface Blob {
  path: Path;
  bytes: Uint8Array;
}

/** A payload as JSON text, which keeps its numbers and its keys as they were. It has a null in the place of each blob. */
export class WrittenJson {
  constructor(
    readonly text: string,
    readonly blobs: readonly Blob[] = [],
  ) {}
}
