"""The Ray backend. Only `cluster` can be imported without importing Ray."""
