import { findNodeAtLocation, type Node, parseTree } from "jsonc-parser";
import type { Path } from "./json.ts";

/** A value's JSON with its numbers as they were written and its keys in their order, but without spaces or comments. */
export function writtenText(node: Node, source: string): string {
  const parts = (node.children ?? []).map((child) => writtenText(child, source));
  switch (node.type) {
    case "object":
      return `{${parts.join(",")}}`;
    case "array":
      return `[${parts.join(",")}]`;
    case "property":
      return parts.join(":");
    case "number":
      return source.slice(node.offset, node.offset + node.length);
    default:
      return JSON.stringify(node.value);
  }
}

/** The same for what stands at a path in valid JSON, if anything does. */
export function writtenTextAt(source: string, path: Path): string | undefined {
  const tree = parseTree(source);
  const node = tree && findNodeAtLocation(tree, path);
  return node && writtenText(node, source);
}
