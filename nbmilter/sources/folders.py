"""What a mail folder is for, from its special-use flag (RFC 6154) or its usual name.

`setup/sieve.py` puts the same rules into Sieve, so the patterns here are POSIX ones too.
"""

import contextlib
import enum
import re
import unicodedata
from collections.abc import Mapping, Sequence


class FolderRole(enum.Enum):
    KEPT = "kept mail"
    """The inbox, the archive, and the folders that a user sorts mail into."""
    JUNK = "junk"
    SENT = "sent mail"
    TRASH = "trash"
    DRAFTS = "drafts"
    SHARED = "shared folder"
    OTHER = "not a folder of received mail"
    UNCLEAR = "unclear name; say what it holds with --folder"
    UNWANTED = "left out with --folder"


SPECIAL_USES = {
    "\\archive": FolderRole.KEPT,
    "\\junk": FolderRole.JUNK,
    "\\sent": FolderRole.SENT,
    "\\trash": FolderRole.TRASH,
    "\\drafts": FolderRole.DRAFTS,
    "\\all": FolderRole.OTHER,
    "\\flagged": FolderRole.OTHER,
    "\\important": FolderRole.OTHER,
}

_LISTED_NAMES = {
    FolderRole.JUNK: """junk, junk mail, junk e-mail, spam, spams, spam mail, bulk mail, caughtspam,
        spamverdacht, unerwünscht, unerwünschte e-mails, courrier indésirable, indésirables,
        indésirable, éléments indésirables, pourriel, pourriels, correo no deseado, no deseado,
        correo basura, correu brossa, posta indesiderata, indesiderata, lixo eletrônico,
        lixo electrónico, e-mail de lixo, ongewenste e-mail, ongewenst, ongewenste berichten,
        skräppost, skräp, uønsket e-mail, uønsket post, uønsket e-post, uønsket, søppelpost,
        roskaposti, wiadomości-śmieci, niechciane, nevyžádaná pošta, nevyžádaná,
        nevyžiadaná pošta, levélszemét, kéretlen, e-mail nedorit, neželjena pošta, gereksiz,
        gereksiz e-posta, önemsiz, önemsiz e-posta, İstenmeyen, спам, нежелательная почта,
        небажана пошта, нежелана поща, ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, דואר זבל,
        البريد العشوائي, غير هام, 迷惑メール, 垃圾邮件, 垃圾郵件, 스팸, 스팸함, 스팸메일함,
        정크 메일, thư rác, อีเมลขยะ""",
    FolderRole.TRASH: """trash, bin, deleted, deleted items, deleted messages, recycle bin,
        wastebasket, expunged, papierkorb, gelöscht, gelöschte elemente, gelöschte objekte,
        mülleimer, corbeille, éléments supprimés, papelera, elementos eliminados, eliminados,
        paperera, cestino, posta eliminata, lixeira, lixo, reciclagem, itens excluídos,
        itens eliminados, prullenbak, prullenmand, verwijderde items, papperskorg, papperskorgen,
        borttaget, borttagna objekt, papirkurv, slettet post, slettede elementer, roskakori,
        poistetut, kosz, elementy usunięte, koš, odstraněná pošta, odstránené položky, kuka, lomtár,
        törölt elemek, coș de gunoi, elemente șterse, smeće, çöp, çöp kutusu, silinmiş öğeler,
        корзина, удалённые, удалённые элементы,
        кошик, видалені, кошче, κάδος, κάδος απορριμμάτων, διαγραμμένα, אשפה,
        פריטים שנמחקו, المهملات, سلة المهملات, العناصر المحذوفة, ゴミ箱, ごみ箱, 削除済みアイテム,
        已删除, 已删除邮件, 垃圾箱, 废件箱, 垃圾桶, 刪除的郵件, 휴지통, 지운 편지함, thùng rác,
        ถังขยะ""",
    FolderRole.SENT: """sent, sent items, sent mail, sent messages, gesendet, gesendete elemente,
        gesendete objekte, envoyés, éléments envoyés, messages envoyés, enviados, enviadas,
        elementos enviados, enviats, inviata, inviati, posta inviata, itens enviados, verzonden,
        verzonden items, skickat, skickade objekt, sendt, sendt post, sendte elementer, lähetetyt,
        wysłane, elementy wysłane, odeslané, odeslaná pošta, odoslané, odoslaná pošta, elküldött,
        elküldött elemek, trimise, elemente trimise, poslano, gönderilenler, gönderilmiş öğeler,
        отправленные, надіслані, изпратени, απεσταλμένα, נשלח, פריטים שנשלחו, المرسلة,
        العناصر المرسلة, 送信済み, 送信済みアイテム, 送信済みトレイ, 送信済みメール, 已发送,
        已发送邮件, 寄件備份, 보낸 편지함, đã gửi""",
    FolderRole.DRAFTS: """drafts, draft, templates, entwürfe, vorlagen, brouillons, borradores,
        esborranys, bozze, rascunhos, concepten, utkast, kladder, kladd, luonnokset, robocze,
        kopie robocze, wersje robocze, szkice, koncepty, piszkozatok, ciorne, schițe, skice,
        taslaklar, черновики, чернетки, чернови, πρόχειρα, טיוטות, المسودات, 下書き, 草稿, 草稿箱,
        임시 보관함, thư nháp""",
    FolderRole.SHARED: """shared, shared folders, public, public folders, other users,
        öffentliche ordner, dossiers publics, dossiers partagés, carpetas públicas""",
    FolderRole.OTHER: """outbox, unsent messages, postausgang, boîte d'envoi, bandeja de salida,
        all mail, virtual, notes, notizen, calendar, kalender, contacts, kontakte, tasks, journal,
        sync issues, rss feeds, chats, conversation history""",
}
NAMES = {role: re.split(r",\s+", names) for role, names in _LISTED_NAMES.items()}
MENTIONS_OF_SPAM = ("spam", "junk", "quarant", "phish", "virus", "спам")
DENIES_SPAM = "(^|[^a-z])(ham|not?|non|kein|pas|false|good)([^a-z]|$)|(not?|non)(spam|junk)"
_DOUBTS = {FolderRole.KEPT: "|".join(MENTIONS_OF_SPAM), FolderRole.JUNK: DENIES_SPAM}
_MODIFIED_UTF7 = re.compile(r"&([A-Za-z0-9+,]*)-")
_FILE_ENDINGS = re.compile(r"(?:\.(?:mbox|mbx|sbd|gz|bz2|xz|zst|lz4))+$", re.IGNORECASE)


def without_accents(name: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return unicodedata.normalize("NFC", "".join(letters))


def _plain(name: str) -> str:
    """Without case, accents, spaces or punctuation, in which mail programs differ."""
    return "".join(filter(str.isalnum, without_accents(name.casefold())))


_ROLES = {_plain(name): role for role, names in NAMES.items() for name in names}


def role_of(levels: Sequence[str], declared: Mapping[str, FolderRole] | None = None) -> FolderRole:
    """`levels` name a folder from the top down. A subfolder has the role of the one above it,
    unless its name says otherwise, as in Junk/Deleted or Junk/Not spam.

    `declared` is by `folder_key`, and beats any name.
    """
    role = FolderRole.KEPT
    for depth, name in enumerate(levels, start=1):
        named = _ROLES.get(_plain(name))
        if declared and (given := declared.get(folder_key(levels[:depth]))):
            role = given
        elif named and role in (FolderRole.KEPT, FolderRole.UNCLEAR, FolderRole.JUNK):
            role = named
        elif role in _DOUBTS and re.search(_DOUBTS[role], name.lower()):
            role = FolderRole.UNCLEAR
    return role


def levels_of(name: str) -> list[str]:
    """Servers put a dot or a slash between the levels, and some put INBOX above them all."""
    levels = [level for level in re.split(r"[./]", name) if level]
    return levels[1:] if len(levels) > 1 and levels[0].upper() == "INBOX" else levels


def folder_key(levels: Sequence[str]) -> str:
    return unicodedata.normalize("NFC", "/".join(levels).casefold())


def name_on_disk(file_name: str) -> str:
    """A folder's name from that of its file, which may be in modified UTF-7 (RFC 3501 5.1.3)."""

    def decoded(run: re.Match[str]) -> str:
        with contextlib.suppress(UnicodeError):
            return f"+{run[1].replace(',', '/')}-".encode().decode("utf-7") if run[1] else "&"
        return run[0]

    return _MODIFIED_UTF7.sub(decoded, _FILE_ENDINGS.sub("", file_name))
