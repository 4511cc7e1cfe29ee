"""How much memory a request could take once decoded. Two bytes on the wire can be a whole empty span."""

# Every nested message starts with a tag byte, so counting those bytes, also where they are only text,
# gives an upper bound. Each has a second form with the high bit set. The sizes are protobuf's, rounded up.
_PROTOBUF_TAGS = {
    b"\x12\x92": 200,
    b"\x5a\x6a\xda\xea": 100,
    b"\x0a\x1a\x22\x2a\x32\x4a\x8a\x9a\xa2\xaa\xb2\xca": 48,
}
_JSON_MARKS = {b"{": 200, b"[": 64, b",": 16}


def most_decoded_bytes(body: bytes, *, is_json: bool) -> int:
    sizes = _JSON_MARKS if is_json else _PROTOBUF_TAGS
    return sum((len(body) - len(body.translate(None, marks))) * size for marks, size in sizes.items())
