"""How much memory a request could take once decoded. Two bytes on the wire can be a whole empty span."""

# Every nested message starts with a tag byte, so counting those bytes, also where they are only text,
# gives an upper bound. Each has a second form with the high bit set. The sizes are protobuf's, rounded up.
_PROTOBUF_TAGS = {
    b"\x12\x92": 200,
    b"\x5a\x6a\xda\xea": 100,
    b"\x0a\x1a\x22\x2a\x32\x4a\x8a\x9a\xa2\xaa\xb2\xca": 48,
}
_JSON_MARKS = {b"{": 200, b"[": 64, b",": 16}
# A second bound, which is the lower one for text. A message under 32 bytes has a control character for its
# length, and so has every second level of nesting for its tag. The other messages are too long to grow much.
_NOT_CONTROL = bytes(range(32, 256))
_PER_CONTROL, _PER_BYTE = 200, 5


def may_exceed(body: bytes, limit: int, *, is_json: bool) -> bool:
    if (
        not is_json
        and _PER_BYTE * len(body) + _PER_CONTROL * len(body.translate(None, _NOT_CONTROL)) <= limit
    ):
        return False
    sizes = _JSON_MARKS if is_json else _PROTOBUF_TAGS
    return sum((len(body) - len(body.translate(None, marks))) * size for marks, size in sizes.items()) > limit
