"""How a payload travels. See "Packed payloads" in docs/reference/protocol.md."""
