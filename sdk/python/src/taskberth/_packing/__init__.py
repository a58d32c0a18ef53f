"""How a payload travels. See "Packed payloads" in docs/protocol.md."""
