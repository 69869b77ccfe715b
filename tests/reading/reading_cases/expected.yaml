# Messages that are easy to misread, and the right result.
#   sees, hides: substrings that must, or must not, be in the subject and text, in lower case with single spaces
#   links: hosts that must be among the links, whole
# The files are exact bytes: never let an editor or git convert them.
css-descendant-rule-hides-visible.eml:
  why: A style rule that applies only under an ancestor or to another element must not hide every element of that class.
  sees:
  - confirm your subscription
  - allotment bulletin
font-shorthand-in-zero-wrapper.eml:
  why: A child of a font-size:0 layout cell sets a readable size without the font-size property; a reader sees it.
  sees:
  - reserved atlas
  - ready for collection
css-selector-hidden-text.eml:
  why: 'Filler is hidden by a style-sheet rule other than one lone class: an id, a group, an element, or a rule after a media query.'
  sees:
  - claim your reward
  hides:
  - minutes of the committee
  - agenda for the seminar
same-colour-hidden-text.eml:
  why: Filler has the colour of its background, or none, on a page that also has a coloured element.
  sees:
  - claim your reward
  hides:
  - minutes of the committee
html-meta-charset.eml:
  why: The MIME header names no charset; the HTML names it in a meta element.
  sees:
  - счёт за март
  - оплачен полностью
unlabelled-latin1.eml:
  why: No charset is named and the bytes are not UTF-8; mail readers fall back to Windows-1252.
  sees:
  - gebühr
  - rücksendung
utf16-byte-order-mark.eml:
  why: The text is UTF-16 with a byte order mark, which settles the encoding whatever the label says.
  sees:
  - резервная копия
folded-boundary.eml:
  why: The header is folded at a space inside the quoted boundary; unfolding gives the boundary.
  sees:
  - roof repair
  hides:
  - content-transfer-encoding
encoded-rfc822.eml:
  why: The attached message/rfc822 is itself transfer-encoded; its own parts must then be decoded.
  sees:
  - is this real
  - handling fee
  hides:
  - content-transfer-encoding
digest-default-type.eml:
  why: In multipart/digest a part with no Content-Type is a message (RFC 2046 5.1.5).
  sees:
  - bees swarmed
  hides:
  - content-transfer-encoding
text-attachment-as-octet-stream.eml:
  why: All the wording is in an HTML or .eml attachment typed application/octet-stream, which readers open by its name.
  sees:
  - secured payment
  links:
  - collect.example
svg-attachment.eml:
  why: The wording and the link are in an SVG attachment, which is XML text.
  sees:
  - sign the agreement
  links:
  - sign.example
calendar-invite.eml:
  why: The wording is only in an invitation, whose lines fold inside words and whose line breaks are written as \n (RFC 5545).
  sees:
  - antivirus subscription
  - refunds are given
  hides:
  - \nrefunds
  links:
  - helpdesk-refunds.example
small-capitals.eml:
  why: Latin words are written in small-capital letters, which NFKC leaves alone.
  sees:
  - confirm your wallet
mixed-script-lookalikes.eml:
  why: Latin words have look-alike letters of another script mixed in; real words of that script must stay as they are.
  sees:
  - password
  - expired
  - хорошо
stray-combining-marks.eml:
  why: Marks of other scripts, or invisible marks, are dropped into Latin words.
  sees:
  - liked your profile
  - message
hangul-filler-run.eml:
  why: Tens of kilobytes of a blank-looking filler (U+3164, U+2800) surround the text; it must cost nothing.
  sees:
  - token airdrop
  hides:
  - ᅠᅠ
wrapped-link.eml:
  why: The real address is percent-encoded inside a link wrapper; its host must be among the links.
  sees:
  - open
  links:
  - prize-desk.example
flowed-delsp.eml:
  why: With format=flowed and delsp=yes the space before a soft break is not part of the text (RFC 3676).
  sees:
  - 打ち合わせ
style-words-outside-a-style.eml:
  why: Only a style attribute or a style sheet can hide text.
  sees:
  - your voucher is waiting
element-named-like-style.eml:
  why: An unknown element whose name starts like style or script shows its text.
  sees:
  - your voucher is waiting
boundary-with-space-and-colon.eml:
  why: A boundary may hold spaces and colons (RFC 2046 5.1.1).
  sees:
  - the kettle is mended
boundary-named-in-another-parameter.eml:
  why: Text inside a quoted parameter is no parameter.
  sees:
  - the kettle is mended
