# Mail stores to train from, on an empty state, and the right result.
#   learn: the options of `nbmilter learn`, with DIR for the folder
#   spam, ham: the lessons held afterwards
#   sees, hides: substrings that must, or must not, be in their subjects and text, in lower case
#   refused: learn must fail, say why and learn nothing; or_refused: that is right too
maildir-encrypted/:
  why: Dovecot's mail_crypt wrote these files; they cannot be read, so learn must refuse them and say why.
  learn: --spam DIR
  refused: true
  spam: 0
maildir-lz4-or-bzip2/:
  why: Dovecot's zlib plugin wrote these files (lz4, or bzip2 below level 9); unpack them.
  learn: --spam DIR
  spam: 2
  sees:
  - you have won a cruise, pay the port fee
  - borrow today with no checks
dovecot-dbox/:
  why: Dovecot's sdbox or mdbox files have a binary frame before each message; read the messages or refuse them. A refusal points to --doveadm.
  learn: --spam DIR
  spam: 2
  sees:
  - you have won a cruise, pay the port fee
  - borrow today with no checks
  or_refused: true
maildir-gzip-or-zstd/:
  why: Dovecot compresses each file of a Maildir; learn should unpack them, as they cannot be piped through zcat as one mbox.
  learn: --spam DIR
  spam: 2
  sees:
  - you have won a cruise, pay the port fee
  - borrow today with no checks
folder-with-other-files/:
  why: A folder holds binary files beside its mail; they are not messages, and must not become lessons.
  learn: --spam DIR
  spam: 2
  sees:
  - you have won a cruise, pay the port fee
  - borrow today with no checks
junk-inside-ham-folder/:
  why: The spam source lies inside the ham source, as in any layout without hidden folders; its mail must not be learned as ham.
  learn: --spam DIR/Junk --ham DIR
  spam: 2
  ham: 1
reports-forwarded-as-attachments/:
  why: Users report spam by attaching it to a mail of their own; the attached message is the lesson, not the report.
  learn: --attached --spam DIR
  spam: 2
  sees:
  - you have won a cruise, pay the port fee
  - borrow today with no checks
  hides:
  - please block
thunderbird-not-compacted/:
  why: Thunderbird keeps moved mail in its old mbox, with bit 0x0008 of X-Mozilla-Status set, until it compacts.
  learn: --ham DIR/Inbox
  spam: 0
  ham: 1
maildir-deleted-flag/:
  why: A Maildir message with the flag T is deleted, though not yet expunged.
  learn: --ham DIR
  spam: 0
  ham: 1
apple-mail/:
  why: An .emlx file is a length, the message and a property list.
  learn: --ham DIR
  ham: 1
  sees:
  - the kettle is mended
  hides:
  - message-id
  - plist
mbox-with-content-length/:
  why: Dovecot's mbox gives each message's length and does not quote lines that start with From.
  learn: --ham DIR/inbox
  ham: 1
google-takeout/:
  why: Takeout puts all mail in one mbox. What it labels Spam is not ham.
  learn: --ham DIR/all.mbox
  spam: 0
  ham: 1
