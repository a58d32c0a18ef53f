import { constants, deflateRawSync, inflateRawSync } from "node:zlib";

/** A list of JSON values that is too long to hold as objects. It is added to, and read back, a page at a time. */
export class PackedPages<Item> implements Iterable<Item[]> {
  readonly #pages: Buffer[] = [];
  /** How many items the pages hold in all. */
  length = 0;

  add(page: Item[]): void {
    this.#pages.push(deflateRawSync(JSON.stringify(page), { level: constants.Z_BEST_SPEED }));
    this.length += page.length;
  }

  *[Symbol.iterator](): Generator<Item[]> {
    for (const packed of this.#pages) yield JSON.parse(inflateRawSync(packed).toString());
  }
}
