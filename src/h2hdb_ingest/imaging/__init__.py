"""Decoding, converting and comparing single pages. It works on bytes, and opens no file."""
