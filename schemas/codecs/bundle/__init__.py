"""A pipeline with its constants, as one zip file. docs/deploying.md states the format."""

from schemas.codecs.bundle.codec import Bundle, read_bundle, write_bundle
from schemas.codecs.bundle.digest import digest_of

__all__ = ["Bundle", "digest_of", "read_bundle", "write_bundle"]
