"""The reader of data files, for `fit`, `transform` and the client's `load`.

The client holds this folder as `opserve_client._reader`. So its imports of itself are relative, and it may use
nothing else but numpy and pyarrow.
"""
