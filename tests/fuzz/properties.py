"""What our parsers promise for any input, checked against plain line-by-line references.

Each check takes bytes and the sizes of the chunks in which they arrive. hypothesis drives the
checks in test_properties.py, and atheris in run.py.
"""

import contextlib
import itertools
import re

from nbmilter.frontends import milter_codec, smtp_codec, spamd_codec
from nbmilter.message import editing
from nbmilter.reading.html import read_html

OUR_FIELD = ("X-Spam-Status", "No")


def chunks(data, sizes):
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(data):
            return
        yield data[start : start + size]
        start += size


def lines_of(data):
    return re.findall(rb"[^\n]*\n|[^\n]+", data)


def check_data_reader(data, sizes):
    stream = data + b"\r\n.\r\nQUIT\r\n"
    lines = stream.split(b"\r\n")
    end = lines.index(b".")
    sent = b"".join(line.removeprefix(b".") + b"\r\n" for line in lines[:end])

    reader, pieces = smtp_codec.DataReader(), chunks(stream, sizes)
    rest = next(rest for piece in pieces if (rest := reader.feed(piece)) is not None)
    assert rest + b"".join(pieces) == b"\r\n".join(lines[end + 1 :])
    assert reader.size == len(sent)
    message = reader.take_message()
    assert message == re.sub(rb"(?<!\r)\n", b"\r\n", sent)

    # Even a next hop that ends lines at a bare LF gets this one message, and nothing after it.
    *relayed, last = lines_of(b"".join(smtp_codec.encode_data(message)))
    assert last == b".\r\n"
    assert all(line.endswith(b"\r\n") and line != b".\r\n" for line in relayed)
    assert b"".join(line.removeprefix(b".") for line in relayed) == message


def check_smtp_lines(data, sizes):
    def replies(pieces):
        reader = smtp_codec.ReplyReader()
        with contextlib.suppress(smtp_codec.BadReply):
            return [reply for piece in pieces for reply in reader.feed(piece)]

    assert replies(chunks(data, sizes)) == replies([data])
    for reply in replies([data]) or ():
        # A client must read it as exactly one reply, with this code.
        *first_lines, last = reply.text.split(b"\r\n")
        assert all(line[3:4] == b"-" for line in first_lines)
        assert last[:4].rstrip() == b"%d" % reply.code
        assert not re.search(rb"[\x00-\x1f]", reply.text.replace(b"\r\n", b""))

    argument = data.replace(b"\n", b"")
    mailbox = smtp_codec.read_path(argument)
    assert mailbox.address.encode(errors="surrogateescape") in argument
    assert mailbox.declared_size >= 0
    bare = smtp_codec.with_offered_parameters(b"RCPT TO:" + argument, ())
    assert smtp_codec.read_path(bare[8:]).address == mailbox.address
    attributes = smtp_codec.read_xforward(argument)
    commands = smtp_codec.xforward_commands(attributes, smtp_codec.XFORWARD_ATTRIBUTES)
    assert smtp_codec.read_xforward(b" ".join(commands)) == attributes


def split_fields(message):
    """The header's fields, each with its continuation lines, and the rest of the message."""
    fields, lines = [], lines_of(message)
    for number, line in enumerate(lines):
        if line in (b"\n", b"\r\n"):
            return fields, b"".join(lines[number:])
        if fields and line[:1] in b" \t":
            fields[-1] += line
        else:
            fields.append(line)
    return fields, b""


def name_of(field):
    name, colon, _ = re.sub(rb"\r?\n", b"", field).partition(b":")
    name = name.rstrip(b" \t").lower()
    return name if colon and not re.search(rb"\s", name) else b""


def is_verdict(field):
    return name_of(field) == b"x-spam" or name_of(field).startswith(b"x-spam-")


def check_header_editing(message, sizes):
    fields, body = split_fields(message)
    kept = [field for field in fields if not is_verdict(field)]
    is_all_body = message[:1] in (b" ", b"\t")
    edited = editing.replace_verdict(message, [OUR_FIELD])
    assert edited == b"X-Spam-Status: No\r\n" + b"\r\n" * is_all_body + b"".join(kept) + body
    names = editing.verdict_field_names(b"".join(fields))
    assert names == [name_of(field) for field in fields if is_verdict(field)]

    tag = ("[SPAM]", "[迷惑メール] 迷惑メールの疑いがあります", "=?")[sizes[0] % 3]
    tagged = editing.replace_verdict(message, [OUR_FIELD], tag)
    assert editing.replace_verdict(tagged, [OUR_FIELD], tag) == tagged or is_all_body
    old_fields, old_body = split_fields(edited)
    new_fields, new_body = split_fields(tagged)
    assert new_body == old_body

    def other_than_subject(fields):
        return [field for field in fields if name_of(field) != b"subject"]

    assert other_than_subject(new_fields) == other_than_subject(old_fields)


def check_milter_codec(data, sizes):
    def packets(pieces):
        reader = milter_codec.PacketReader()
        with contextlib.suppress(milter_codec.BadPacket):
            return [packet for piece in pieces for packet in reader.feed(piece)]

    whole = packets([data])
    assert packets(chunks(data, sizes)) == whole
    encoded = (milter_codec.packet(bytes([command]), payload) for command, payload in whole or ())
    assert data.startswith(b"".join(encoded))

    # Any bytes as a payload: nothing raises but BadPacket, and no edit spills into another.
    options = milter_codec.Options(frozenset(), has_leading_space=sizes[0] % 2 == 0)
    with contextlib.suppress(milter_codec.BadPacket):
        assert len(packets([milter_codec.negotiate(data)[1]])) == 1
    milter_codec.read_macros(data)
    milter_codec.read_client_address(data)
    milter_codec.read_field(data, options)
    ((_, payload),) = packets(chunks(milter_codec.change_field(b"Subject", data, options), sizes))
    name, value, _ = payload[4:].split(b"\0")
    assert name == b"Subject" and b"\r\n" not in value


def check_spamd_codec(data, sizes):
    def outcome(pieces):
        reader = spamd_codec.RequestReader()
        try:
            for piece in pieces:
                reader.feed(piece)
                if reader.is_complete:
                    return reader.request, reader.body
            reader.feed_end()
        except spamd_codec.BadRequest as error:
            assert spamd_codec.failure(error.status, str(error)).count(b"\n") == 1
            return None
        return reader.request, reader.body

    whole = outcome([data])
    assert outcome(chunks(data, sizes)) == whole
    if whole is not None:
        request, body = whole
        assert request.length in (None, len(body)) and body in data
        with contextlib.suppress(spamd_codec.BadRequest):
            spamd_codec.read_lesson(request)
    with contextlib.suppress(spamd_codec.BadRequest):
        assert all(len(piece) <= 2**20 for piece in spamd_codec.inflate(data))


def check_html_reader(data, sizes):
    """Nothing raises, and a page without styles hides nothing, whether read whole or in pieces."""
    padding = f"<!--{'a ' * 9000}-->" * (sizes[0] % 2)
    page = read_html(f"{padding}first {data.decode('utf-7', 'replace')}")
    assert "first" in page.text + page.hidden_text
    if not re.search(rb"(?i)style|color|hidden|text|display|opacity|\+", data):
        assert "first" in page.text


_HTML_PARTS = [
    *b"<p <b <a <table> <td> <svg> <select> <template> <body <frameset> </p> </b> >".split(),
    *b"<!-- --> <style> </style> {display:none} {color:#fff} style= font-size:0 hidden".split(),
    *b'[x] :not( :has( ) * ~ , \\ " &# +2AA-'.split(),
]
_LINE_PARTS = [b"\r\n", b"\n", b"\r", b" ", b"\t", b"a", b"\0", b"\xff"]

TARGETS = {
    "html": (check_html_reader, [*_LINE_PARTS, *_HTML_PARTS]),
    "data": (check_data_reader, [*_LINE_PARTS, b".", b"..", b"\r\n.", b"\n.\n"]),
    "smtp": (
        check_smtp_lines,
        [
            *_LINE_PARTS,
            b"250",
            b"250 Ok\r\n",
            b"451-",
            b"<",
            b">",
            b'"',
            b"\\",
            b"@",
            b":",
            b" SIZE=1",
            b" RET=HDRS",
            b" ADDR=",
            b" helo=x",
        ],
    ),
    "editing": (
        check_header_editing,
        [
            *_LINE_PARTS,
            b":",
            b"-",
            b"X-Spam",
            b"\nx-SPAM-Flag:",
            b"\nSubject:",
            b"[SPAM]",
            b"=?utf-8?Q?",
            b"=?utf-7?B?",
            b"=0D=0A",
            b"?=",
        ],
    ),
    "milter": (
        check_milter_codec,
        [*_LINE_PARTS, b"\0\0\0\1E", b"\0\0\0\5La\0b\0", b"\0\0\0\6", b"\0\x10\0\1", b"4"],
    ),
    "spamd": (
        check_spamd_codec,
        [
            *_LINE_PARTS,
            b"CHECK SPAMC/1.5\r\n",
            b"TELL SPAMC/1.5\r\n",
            b"PING SPAMC/1.5",
            b"\r\n\r\n",
            b"Content-length: ",
            b"3",
            b"Set: local\r\n",
            b"Message-class: ham",
            b"x\x9c",
        ],
    ),
}
"""Each check, with the pieces that its interesting inputs are made of."""
