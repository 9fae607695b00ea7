"""Teaches schemathesis our second encoding."""

import msgpack
import schemathesis


@schemathesis.serializer("application/msgpack")
def to_msgpack(context, value):
    # What MessagePack cannot hold, such as an integer wider than 64 bits, goes as text.
    return msgpack.packb(value, default=str, unicode_errors="surrogatepass")
