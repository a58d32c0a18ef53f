"""How a client waits for results and changes. See "Pushed answers" in docs/reference/protocol.md."""
