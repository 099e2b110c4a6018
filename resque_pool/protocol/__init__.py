"""The messages between the pool's processes. docs/protocol.md describes them."""
