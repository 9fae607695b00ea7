"""Arrow's IPC stream format. pyarrow is loaded by the first request that needs it."""
